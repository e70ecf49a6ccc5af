// Package memetcd is an etcd in memory, for simulations. It has only what lease/store calls.
//
// It has no goroutines, timers or randomness, so the same calls at the same times give the same replies.
// A request with an option that it lacks is refused, and a method that it lacks panics.
//
// The tests of lease/store are here, so that they run on both this package and real etcd.
package memetcd

import (
	"cmp"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Server is one store. It is safe for concurrent use.
type Server struct {
	// mu guards the rest, and the watches. Every unexported method needs it.
	mu sync.Mutex

	revision, compacted int64
	// histories are sorted by key.
	histories []*history
	// log has every version since the last compaction, in the order of writing. draft has those of the next revision.
	log, draft []*version

	// leases and watches are in the order of their making.
	leases    []*lease
	lastLease clientv3.LeaseID
	watches   []*watch
}

// New returns an empty store, which is at revision 1 as a new etcd is.
func New() *Server { return &Server{revision: 1} }

// version is what one write made of a key. It never changes. A deletion has only key and modified.
type version struct {
	key, value        string
	created, modified int64
	// number counts the puts since the key was created.
	number int64
	lease  clientv3.LeaseID
}

func (v *version) deleted() bool { return v.number == 0 }

// keyValue makes a copy, because a client may change what it is given.
func (v *version) keyValue() *mvccpb.KeyValue {
	return &mvccpb.KeyValue{
		Key:            []byte(v.key),
		Value:          []byte(v.value),
		CreateRevision: v.created,
		ModRevision:    v.modified,
		Version:        v.number,
		Lease:          int64(v.lease),
	}
}

// history has the versions of a key, oldest first.
type history struct {
	key      string
	versions []*version
}

// at returns nil if the key did not exist at that revision.
func (h *history) at(revision int64) *version {
	for _, v := range slices.Backward(h.versions) {
		if v.modified > revision {
			continue
		}
		if v.deleted() {
			return nil
		}
		return v
	}
	return nil
}

// span is the keys from key up to end. As in etcd, an empty end means the one key, and "\x00" means no end.
type span struct{ key, end string }

func spanOf(key, end []byte) span { return span{string(key), string(end)} }

func (s span) has(key string) bool {
	switch s.end {
	case "":
		return key == s.key
	case "\x00":
		return key >= s.key
	default:
		return key >= s.key && key < s.end
	}
}

func (s *Server) search(key string) (index int, found bool) {
	return slices.BinarySearchFunc(s.histories, key, func(h *history, key string) int { return cmp.Compare(h.key, key) })
}

// read lists the keys of a span that existed at a revision, in order.
func (s *Server) read(keys span, revision int64) (found []*version) {
	first, _ := s.search(keys.key)
	for _, h := range s.histories[first:] {
		if !keys.has(h.key) {
			break
		}
		if v := h.at(revision); v != nil {
			found = append(found, v)
		}
	}
	return found
}

// latest is the revision that a request sees, counting its own writes.
func (s *Server) latest() int64 {
	if len(s.draft) > 0 {
		return s.revision + 1
	}
	return s.revision
}

func (s *Server) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: s.latest()} }

// write adds a version to the next revision.
func (s *Server) write(v *version) {
	v.modified = s.revision + 1
	i, found := s.search(v.key)
	if !found {
		s.histories = slices.Insert(s.histories, i, &history{key: v.key})
	}
	s.histories[i].versions = append(s.histories[i].versions, v)
	s.draft = append(s.draft, v)
}

// commit makes a revision of what has been written, if anything has, and tells the watches.
func (s *Server) commit() {
	if len(s.draft) == 0 {
		return
	}
	s.revision++
	s.log = append(s.log, s.draft...)
	for _, w := range s.watches {
		s.notify(w, s.draft)
	}
	s.draft = s.draft[:0]
}

// compact makes the revisions before one unreadable. The keys keep their versions: a simulation is short.
func (s *Server) compact(revision int64) error {
	if revision <= s.compacted {
		return rpctypes.ErrCompacted
	}
	if revision > s.revision {
		return rpctypes.ErrFutureRev
	}
	s.compacted = revision
	s.log = s.since(revision)
	return nil
}

// since returns the log from a revision on.
func (s *Server) since(revision int64) []*version {
	first, _ := slices.BinarySearchFunc(s.log, revision, func(v *version, revision int64) int {
		return cmp.Compare(v.modified, revision)
	})
	return s.log[first:]
}
