package store

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// LabID names a lab. It is random, and outlasts a restore.
type LabID string

// Fingerprint is the digest of a public key.
type Fingerprint string

// Roster says which boxes are in a lab. It is one record, so that a box can keep a copy, and tell the newer of two.
type Roster struct {
	Lab LabID `json:"lab"`
	RosterVersion
	// Members are in the order in which they joined.
	Members     []Member      `json:"members"`
	Removed     []lease.BoxID `json:"removed,omitempty"`
	Invitations []Invitation  `json:"invitations,omitempty"`
}

// RosterVersion orders the copies of a roster. A restore or a recovery begins a new Generation, and every edit raises Revision.
type RosterVersion struct {
	Generation int64 `json:"generation"`
	Revision   int64 `json:"revision"`
}

// After reports whether v is the newer.
func (v RosterVersion) After(other RosterVersion) bool {
	return cmp.Or(cmp.Compare(v.Generation, other.Generation), cmp.Compare(v.Revision, other.Revision)) > 0
}

// Member is a box of the lab. On an external etcd it has only an id and a name.
type Member struct {
	Box     lease.BoxID `json:"box"`
	Name    string      `json:"name"`
	Address string      `json:"address,omitempty"`
	Key     Fingerprint `json:"key,omitempty"`
	// NeverVote is the box's own wish. Leaving takes its vote away before it goes.
	NeverVote bool `json:"never_vote,omitempty"`
	Leaving   bool `json:"leaving,omitempty"`
	Seat      Seat `json:"seat,omitzero"`
}

// Seat is a box's place in the etcd cluster. The zero value is a plain client's.
type Seat struct {
	// Name is that of the etcd member and of its folder. No two seats ever have the same.
	Name  string `json:"name"`
	ID    uint64 `json:"id"`
	Votes bool   `json:"votes,omitempty"`
}

// Invitation admits one box that has the private half of Key.
type Invitation struct {
	Key     Fingerprint `json:"key"`
	Expires time.Time   `json:"expires"`
	UsedBy  lease.BoxID `json:"used_by,omitempty"`
}

// Member returns a pointer into Members, or nil.
func (r Roster) Member(box lease.BoxID) *Member {
	if i := slices.IndexFunc(r.Members, func(m Member) bool { return m.Box == box }); i >= 0 {
		return &r.Members[i]
	}
	return nil
}

// ReadRoster returns the zero Roster if the store has none. It fails without a quorum.
func ReadRoster(ctx context.Context, etcd *clientv3.Client) (Roster, error) {
	roster, _, err := readRoster(ctx, etcd)
	return roster, err
}

func readRoster(ctx context.Context, etcd *clientv3.Client) (roster Roster, revision int64, err error) {
	ctx, cancel := bound(ctx, etcd, shortCall)
	defer cancel()
	found, err := etcd.Get(ctx, rosterKey)
	if err != nil || len(found.Kvs) == 0 {
		return roster, 0, failed("read the lab's roster", err)
	}
	if err := json.Unmarshal(found.Kvs[0].Value, &roster); err != nil {
		return roster, 0, damaged(rosterKey, err)
	}
	return roster, found.Kvs[0].ModRevision, nil
}

// EditRoster stores what edit makes of the roster, unless it fails or changes nothing. It calls edit again after a conflict.
func EditRoster(ctx context.Context, etcd *clientv3.Client, edit func(*Roster) error) (Roster, error) {
	if _, err := prepare(ctx, etcd); err != nil {
		return Roster{}, err
	}
	for {
		roster, revision, err := readRoster(ctx, etcd)
		if err != nil {
			return roster, err
		}
		before := recordOf(rosterKey, roster)
		if err := edit(&roster); err != nil || slices.Equal(before.Value, recordOf(rosterKey, roster).Value) {
			return roster, err
		}
		roster.Revision++
		writing, cancel := bound(ctx, etcd, shortCall)
		response, err := etcd.Txn(writing).If(clientv3.Compare(clientv3.ModRevision(rosterKey), "=", revision)).Then(beat(), recordOf(rosterKey, roster).put()).Commit()
		if cancel(); err != nil || response.Succeeded {
			return roster, failed("change the lab's roster", err)
		}
	}
}
