package memetcd

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// mostOps is etcd's default limit on the compares of a transaction, and on the operations of each side.
const mostOps = 128

// errOption has a code that lease/store takes for a refusal, and not for an outage.
var errOption = status.Error(codes.InvalidArgument, "memetcd lacks an option of this request")

// validate refuses a transaction that no store would take, whichever side its compares choose.
func validate(r *pb.TxnRequest) error {
	err := validateTxn(r, mostOps)
	if err != nil {
		return err
	}
	_, err = footprintOfTxn(r)
	return err
}

func validateTxn(r *pb.TxnRequest, room int) error {
	size := max(len(r.Compare), len(r.Success), len(r.Failure))
	if size > room {
		return rpctypes.ErrTooManyOps
	}
	if slices.ContainsFunc(r.Compare, func(c *pb.Compare) bool { return len(c.Key) == 0 }) {
		return rpctypes.ErrEmptyKey
	}
	for _, op := range slices.Concat(r.Success, r.Failure) {
		err := validateOp(op, room-size)
		if err != nil {
			return err
		}
	}
	return nil
}

func validateOp(op *pb.RequestOp, room int) error {
	var key []byte
	var lacking bool
	switch r := op.Request.(type) {
	case *pb.RequestOp_RequestTxn:
		return validateTxn(r.RequestTxn, room)
	case *pb.RequestOp_RequestRange:
		key = r.RequestRange.Key
		lacking = sortsOrFilters(r.RequestRange)
	case *pb.RequestOp_RequestPut:
		key = r.RequestPut.Key
		lacking = r.RequestPut.PrevKv || r.RequestPut.IgnoreValue || r.RequestPut.IgnoreLease
	case *pb.RequestOp_RequestDeleteRange:
		key = r.RequestDeleteRange.Key
		lacking = r.RequestDeleteRange.PrevKv
	}
	switch {
	case len(key) == 0:
		return rpctypes.ErrEmptyKey
	case lacking:
		return errOption
	default:
		return nil
	}
}

func sortsOrFilters(r *pb.RangeRequest) bool {
	return r.SortTarget != pb.RangeRequest_KEY || r.SortOrder == pb.RangeRequest_DESCEND ||
		r.MinModRevision != 0 || r.MaxModRevision != 0 || r.MinCreateRevision != 0 || r.MaxCreateRevision != 0
}

// footprint is what some operations may write.
type footprint struct {
	puts    []string
	deletes []span
}

// clashes reports whether a put of key would be a second write to it.
func (f footprint) clashes(key string) bool {
	return slices.Contains(f.puts, key) || slices.ContainsFunc(f.deletes, func(s span) bool { return s.has(key) })
}

func (f footprint) with(other footprint) footprint {
	return footprint{append(f.puts, other.puts...), append(f.deletes, other.deletes...)}
}

// footprintOfTxn lets the two sides write one key, for only one of them runs.
func footprintOfTxn(r *pb.TxnRequest) (footprint, error) {
	success, err := footprintOfSide(r.Success)
	if err != nil {
		return footprint{}, err
	}
	failure, err := footprintOfSide(r.Failure)
	return success.with(failure), err
}

// footprintOfSide refuses a key that is put twice, or put and deleted. Two deletes may overlap.
// It goes in etcd's order: the deletes, the nested transactions, and then the puts.
func footprintOfSide(ops []*pb.RequestOp) (footprint, error) {
	var all footprint
	for _, op := range ops {
		if r := op.GetRequestDeleteRange(); r != nil {
			all.deletes = append(all.deletes, spanOf(r.Key, r.RangeEnd))
		}
	}
	for _, op := range ops {
		if r := op.GetRequestTxn(); r != nil {
			nested, err := footprintOfTxn(r)
			if err != nil {
				return footprint{}, err
			}
			if slices.ContainsFunc(nested.puts, all.clashes) {
				return footprint{}, rpctypes.ErrDuplicateKey
			}
			all = all.with(nested)
		}
	}
	for _, op := range ops {
		if r := op.GetRequestPut(); r != nil {
			key := string(r.Key)
			if all.clashes(key) {
				return footprint{}, rpctypes.ErrDuplicateKey
			}
			all.puts = append(all.puts, key)
		}
	}
	return all, nil
}
