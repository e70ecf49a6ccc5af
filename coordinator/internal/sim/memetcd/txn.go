package memetcd

import (
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// txn carries out a transaction whole, or refuses it before anything is written.
func (s *Server) txn(r *pb.TxnRequest) (*pb.TxnResponse, error) {
	err := validate(r)
	if err != nil {
		return nil, err
	}
	chosen, err := s.choose(r)
	if err != nil {
		return nil, err
	}
	reply := s.execute(chosen)
	reply.Header = s.header()
	return reply, nil
}

// branch is the side of a transaction that its compares chose.
type branch struct {
	succeeded bool
	ops       []*pb.RequestOp
	// nested has a branch for each transaction among ops.
	nested []branch
}

// choose decides every compare, also the nested ones, on the store as it was before the transaction.
func (s *Server) choose(r *pb.TxnRequest) (branch, error) {
	chosen := branch{succeeded: true, ops: r.Success}
	if slices.ContainsFunc(r.Compare, s.fails) {
		chosen = branch{ops: r.Failure}
	}
	for _, op := range chosen.ops {
		err := s.admit(op)
		if err != nil {
			return branch{}, err
		}
		if inner := op.GetRequestTxn(); inner != nil {
			nested, err := s.choose(inner)
			if err != nil {
				return branch{}, err
			}
			chosen.nested = append(chosen.nested, nested)
		}
	}
	return chosen, nil
}

func (s *Server) execute(b branch) *pb.TxnResponse {
	reply := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: b.succeeded}
	reply.Responses = make([]*pb.ResponseOp, len(b.ops))
	for i, op := range b.ops {
		result := &pb.ResponseOp{}
		switch r := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			result.Response = &pb.ResponseOp_ResponseRange{ResponseRange: s.get(r.RequestRange)}
		case *pb.RequestOp_RequestPut:
			result.Response = &pb.ResponseOp_ResponsePut{ResponsePut: s.put(r.RequestPut)}
		case *pb.RequestOp_RequestDeleteRange:
			result.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: s.delete(r.RequestDeleteRange)}
		case *pb.RequestOp_RequestTxn:
			result.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: s.execute(b.nested[0])}
			b.nested = b.nested[1:]
		}
		reply.Responses[i] = result
	}
	return reply
}

// fails reports whether a compare is false. A missing key has zero for every number, and fails any compare of values.
func (s *Server) fails(c *pb.Compare) bool {
	found := s.read(spanOf(c.Key, c.RangeEnd), s.revision)
	if len(found) == 0 {
		return c.Target == pb.Compare_VALUE || !holds(c, &version{})
	}
	return slices.ContainsFunc(found, func(v *version) bool { return !holds(c, v) })
}

func holds(c *pb.Compare, v *version) bool {
	var order int
	switch c.Target {
	case pb.Compare_VALUE:
		order = cmp.Compare(v.value, string(c.GetValue()))
	case pb.Compare_CREATE:
		order = cmp.Compare(v.created, c.GetCreateRevision())
	case pb.Compare_MOD:
		order = cmp.Compare(v.modified, c.GetModRevision())
	case pb.Compare_VERSION:
		order = cmp.Compare(v.number, c.GetVersion())
	case pb.Compare_LEASE:
		order = cmp.Compare(int64(v.lease), c.GetLease())
	}
	switch c.Result {
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_LESS:
		return order < 0
	case pb.Compare_NOT_EQUAL:
		return order != 0
	default:
		return order == 0
	}
}

// mayWrite reports whether either side of a transaction has a put or a delete.
func mayWrite(r *pb.TxnRequest) bool {
	writes := func(op *pb.RequestOp) bool {
		if inner := op.GetRequestTxn(); inner != nil {
			return mayWrite(inner)
		}
		return op.GetRequestRange() == nil
	}
	return slices.ContainsFunc(r.Success, writes) || slices.ContainsFunc(r.Failure, writes)
}
