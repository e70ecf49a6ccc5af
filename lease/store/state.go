package store

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// Box is a machine and the cards last seen on it.
type Box struct {
	ID    lease.BoxID  `json:"id"`
	Name  string       `json:"name"`
	Cards []lease.Card `json:"cards"`
}

// State mirrors the watched keys. Callers only read it.
type State struct {
	Boxes    map[lease.BoxID]Box
	Requests map[lease.HoldID]lease.Request
	Claims   map[lease.HoldID]lease.Hold
	Vouches  map[lease.HoldID]lease.Judgement
	Forced   map[lease.HoldID]lease.Ending
	// Locks are by path.
	Locks map[string]lease.Lock

	// leases and revisions are by whole key.
	leases    map[string]clientv3.LeaseID
	revisions map[string]int64
}

func newState() State {
	return State{
		Boxes:     map[lease.BoxID]Box{},
		Requests:  map[lease.HoldID]lease.Request{},
		Claims:    map[lease.HoldID]lease.Hold{},
		Vouches:   map[lease.HoldID]lease.Judgement{},
		Forced:    map[lease.HoldID]lease.Ending{},
		Locks:     map[string]lease.Lock{},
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

func (s *State) apply(kv *mvccpb.KeyValue, deleted bool) error {
	whole := string(kv.Key)
	if deleted {
		delete(s.leases, whole)
		delete(s.revisions, whole)
	} else {
		s.leases[whole], s.revisions[whole] = clientv3.LeaseID(kv.Lease), kv.ModRevision
	}

	var err error
	switch name, id, _ := strings.Cut(strings.TrimPrefix(whole, livePrefix), "/"); table(name) {
	case boxes:
		err = set(s.Boxes, id, kv.Value, deleted)
	case requests:
		err = set(s.Requests, id, kv.Value, deleted)
	case claims:
		err = set(s.Claims, id, kv.Value, deleted)
	case vouches:
		err = set(s.Vouches, id, kv.Value, deleted)
	case forced:
		err = set(s.Forced, id, kv.Value, deleted)
	case locks:
		_, path, _ := strings.Cut(id, ":")
		err = set(s.Locks, path, kv.Value, deleted)
	case present, guards:
	}
	if err != nil {
		// Skipping it could drop a claim, and so free a card.
		return fmt.Errorf("cannot read the stored record %s: %w", whole, err)
	}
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
