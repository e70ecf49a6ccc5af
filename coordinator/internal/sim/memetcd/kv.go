package memetcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

type kvClient struct {
	pb.KVClient
	conn *Conn
}

func (k kvClient) Range(ctx context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	return call(ctx, k.conn, "get", false, func(s *Server) (*pb.RangeResponse, error) {
		reply, err := s.single(&pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}})
		return reply.GetResponseRange(), err
	})
}

func (k kvClient) Put(ctx context.Context, r *pb.PutRequest, _ ...grpc.CallOption) (*pb.PutResponse, error) {
	return call(ctx, k.conn, "put", true, func(s *Server) (*pb.PutResponse, error) {
		reply, err := s.single(&pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}})
		return reply.GetResponsePut(), err
	})
}

func (k kvClient) DeleteRange(
	ctx context.Context, r *pb.DeleteRangeRequest, _ ...grpc.CallOption,
) (*pb.DeleteRangeResponse, error) {
	return call(ctx, k.conn, "delete", true, func(s *Server) (*pb.DeleteRangeResponse, error) {
		reply, err := s.single(&pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}})
		return reply.GetResponseDeleteRange(), err
	})
}

func (k kvClient) Txn(ctx context.Context, r *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	if limit := k.conn.options.LargestTxn; limit > 0 && bytesPut(r) > limit {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	return call(ctx, k.conn, "txn", mayWrite(r), func(s *Server) (*pb.TxnResponse, error) { return s.txn(r) })
}

func bytesPut(r *pb.TxnRequest) (size int) {
	for _, op := range r.Success {
		size += len(op.GetRequestPut().GetValue())
	}
	return size
}

func (k kvClient) Compact(
	ctx context.Context, r *pb.CompactionRequest, _ ...grpc.CallOption,
) (*pb.CompactionResponse, error) {
	return call(ctx, k.conn, "compact", true, func(s *Server) (*pb.CompactionResponse, error) {
		err := s.compact(r.Revision)
		if err != nil {
			return nil, err
		}
		return &pb.CompactionResponse{Header: s.header()}, nil
	})
}

// single carries out a request that is in no transaction.
func (s *Server) single(op *pb.RequestOp) (*pb.ResponseOp, error) {
	reply, err := s.txn(&pb.TxnRequest{Success: []*pb.RequestOp{op}})
	if err != nil {
		return nil, err
	}
	return reply.Responses[0], nil
}

// admit refuses an operation that reads a revision, or names a lease, that the store does not have.
func (s *Server) admit(op *pb.RequestOp) error {
	revision := op.GetRequestRange().GetRevision()
	id := clientv3.LeaseID(op.GetRequestPut().GetLease())
	switch {
	case revision > s.revision:
		return rpctypes.ErrFutureRev
	case revision > 0 && revision < s.compacted:
		return rpctypes.ErrCompacted
	case id != clientv3.NoLease && s.lease(id) == nil:
		return rpctypes.ErrLeaseNotFound
	default:
		return nil
	}
}

func (s *Server) get(r *pb.RangeRequest) *pb.RangeResponse {
	revision := r.Revision
	if revision <= 0 {
		revision = s.latest()
	}
	found := s.read(spanOf(r.Key, r.RangeEnd), revision)
	reply := &pb.RangeResponse{Header: s.header(), Count: int64(len(found))}
	if r.CountOnly {
		return reply
	}
	if r.Limit > 0 && reply.Count > r.Limit {
		found = found[:r.Limit]
		reply.More = true
	}
	reply.Kvs = make([]*mvccpb.KeyValue, len(found))
	for i, v := range found {
		shown := *v
		if r.KeysOnly {
			// etcd answers from its index, which has no leases either.
			shown.value, shown.lease = "", clientv3.NoLease
		}
		reply.Kvs[i] = shown.keyValue()
	}
	return reply
}

func (s *Server) put(r *pb.PutRequest) *pb.PutResponse {
	v := &version{
		key:     string(r.Key),
		value:   string(r.Value),
		created: s.revision + 1,
		number:  1,
		lease:   clientv3.LeaseID(r.Lease),
	}
	if old := s.read(span{key: v.key}, s.latest()); len(old) > 0 {
		v.created, v.number = old[0].created, old[0].number+1
	}
	s.write(v)
	return &pb.PutResponse{Header: s.header()}
}

func (s *Server) delete(r *pb.DeleteRangeRequest) *pb.DeleteRangeResponse {
	found := s.read(spanOf(r.Key, r.RangeEnd), s.latest())
	for _, v := range found {
		s.write(&version{key: v.key})
	}
	return &pb.DeleteRangeResponse{Header: s.header(), Deleted: int64(len(found))}
}
