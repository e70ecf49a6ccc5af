package store

import (
	"encoding/json"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// State mirrors the watched keys. Callers only read it.
type State struct {
	Boxes    map[lease.BoxID]Box
	Requests map[lease.HoldID]lease.Request
	// Present has the requests whose waiters could use a grant.
	Present map[lease.HoldID]bool
	Claims  map[lease.HoldID]lease.Hold
	Vouches map[lease.HoldID]lease.Judgement
	Forced  map[lease.HoldID]lease.Ending
	// Locks are by box, and then by path.
	Locks map[lease.BoxID]map[string]lease.Lock

	Drains  map[lease.BoxID]Drain
	Notices map[NoticeID]Notice
	// Roster, Up and Sights are empty on a box that is in no lab.
	Roster Roster
	Up     map[lease.BoxID]Coordinator
	Sights map[lease.BoxID]Sight

	// Damaged has, by key, the records that were left out because they cannot be read. None of them could hold a card.
	Damaged map[string]error

	// Revision is that of the last change.
	Revision int64
	// Loads counts the times that the state was read afresh. Each time it may have lost records that nobody removed.
	Loads int
	// LastOrder is the highest Order that any request has had.
	LastOrder int64

	queues map[lease.BoxID][]*lease.Request
	// touched is what Touched returns next. tracked is false if that is not all.
	touched []lease.HoldID
	tracked bool
	// leases and revisions are by whole key.
	leases    map[string]clientv3.LeaseID
	revisions map[string]int64
}

func newState() State {
	return State{
		Boxes:     map[lease.BoxID]Box{},
		Requests:  map[lease.HoldID]lease.Request{},
		Present:   map[lease.HoldID]bool{},
		Claims:    map[lease.HoldID]lease.Hold{},
		Vouches:   map[lease.HoldID]lease.Judgement{},
		Forced:    map[lease.HoldID]lease.Ending{},
		Locks:     map[lease.BoxID]map[string]lease.Lock{},
		Drains:    map[lease.BoxID]Drain{},
		Notices:   map[NoticeID]Notice{},
		Up:        map[lease.BoxID]Coordinator{},
		Sights:    map[lease.BoxID]Sight{},
		Damaged:   map[string]error{},
		queues:    map[lease.BoxID][]*lease.Request{},
		leases:    map[string]clientv3.LeaseID{},
		revisions: map[string]int64{},
	}
}

// Held pairs a claim with its vouch. A claim alone is undecidable.
func (s *State) Held(h lease.Hold) lease.Held {
	judgement, ok := s.Vouches[h.ID]
	if !ok {
		judgement = lease.Undecidable.Because("its box has not vouched for it")
	}
	return lease.Held{Hold: h, Judgement: judgement}
}

// Queue lists the requests for a box's cards, in the order in which they are served.
func (s *State) Queue(box lease.BoxID) []*lease.Request { return s.queues[box] }

// Touched lists the ids whose request, claim or tombstone has changed since the last call.
// After a load, or a long time without a call, it says instead that any may have.
func (s *State) Touched() (ids []lease.HoldID, all bool) {
	ids, all = s.touched, !s.tracked
	s.touched, s.tracked = nil, true
	return ids, all
}

func (s *State) touch(id lease.HoldID) {
	const mostTouched = 1 << 16
	if s.tracked && len(s.touched) < mostTouched {
		s.touched = append(s.touched, id)
	} else {
		s.touched, s.tracked = nil, false
	}
}

// Spoken reports whether a box of a lab has written to this very store. A backup has no trace of that.
func (s *State) Spoken(box lease.BoxID) bool { return s.revisions[key(fences, box)] > 0 }

// Asked is the revision at which a box was last asked to probe its cards.
func (s *State) Asked(box lease.BoxID) int64 { return s.revisions[key(asks, box)] }

func (s *State) apply(kv *mvccpb.KeyValue, deleted bool) error {
	whole := string(kv.Key)
	if deleted {
		delete(s.leases, whole)
		delete(s.revisions, whole)
	} else if s.revisions[whole] = kv.ModRevision; kv.Lease != 0 {
		s.leases[whole] = clientv3.LeaseID(kv.Lease)
	}

	var err error
	t, id := splitKey(whole)
	if t == requests || t == claims || t == forced {
		s.touch(lease.HoldID(id))
	}
	switch t {
	case boxes:
		err = set(s.Boxes, id, kv.Value, deleted)
	case requests:
		err = s.setRequest(lease.HoldID(id), kv.Value, deleted)
	case present:
		err = set(s.Present, id, kv.Value, deleted)
	case claims:
		err = set(s.Claims, id, kv.Value, deleted)
	case vouches:
		err = set(s.Vouches, id, kv.Value, deleted)
	case forced:
		err = set(s.Forced, id, kv.Value, deleted)
	case locks:
		box, path, _ := strings.Cut(id, ":")
		if s.Locks[lease.BoxID(box)] == nil {
			s.Locks[lease.BoxID(box)] = map[string]lease.Lock{}
		}
		err = set(s.Locks[lease.BoxID(box)], path, kv.Value, deleted)
	case drains:
		err = set(s.Drains, id, kv.Value, deleted)
	case up:
		err = set(s.Up, id, kv.Value, deleted)
	case sights:
		err = set(s.Sights, id, kv.Value, deleted)
	case notices:
		err = set(s.Notices, id, kv.Value, deleted)
	case guards, asks, fences:
	}
	if whole == rosterKey {
		if s.Roster = (Roster{}); !deleted {
			err = json.Unmarshal(kv.Value, &s.Roster)
		}
	}
	delete(s.Damaged, whole)
	switch {
	case err == nil:
	// Without one of these, a request waits or a hold is undecidable. Skipping any other could free a card.
	case t == requests, t == present, t == vouches, t == up, t == sights, t == notices:
		// As a deletion, this cannot fail. It takes out the last sound version.
		_ = s.apply(kv, true)
		s.Damaged[whole], s.revisions[whole] = damaged(whole, err), kv.ModRevision
	default:
		return damaged(whole, err)
	}
	return nil
}

func (s *State) setRequest(id lease.HoldID, value []byte, deleted bool) error {
	if old, queued := s.Requests[id]; queued {
		for _, box := range old.Queues() {
			if i, found := slices.BinarySearchFunc(s.queues[box], &old, (*lease.Request).Compare); found {
				s.queues[box] = slices.Delete(s.queues[box], i, i+1)
			}
		}
	}
	if err := set(s.Requests, string(id), value, deleted); err != nil || deleted {
		return err
	}
	r := s.Requests[id]
	for _, box := range r.Queues() {
		i, _ := slices.BinarySearchFunc(s.queues[box], &r, (*lease.Request).Compare)
		s.queues[box] = slices.Insert(s.queues[box], i, &r)
	}
	s.LastOrder = max(s.LastOrder, r.Order)
	return nil
}

func set[ID ~string, Record any](records map[ID]Record, id string, value []byte, deleted bool) error {
	if deleted {
		delete(records, ID(id))
		return nil
	}
	var record Record
	if err := json.Unmarshal(value, &record); err != nil {
		return err
	}
	records[ID(id)] = record
	return nil
}
