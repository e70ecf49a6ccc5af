package store

import (
	"encoding/json"
	"errors"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// Change is one transaction. Each step compares the keys that it was decided on
// with the state of the last Sync, so a stale or repeated change writes nothing.
type Change struct {
	store  *Store
	checks []clientv3.Cmp
	writes []write
	bytes  int
	err    error
}

type write struct {
	key, value              string
	deleted, prefix, leased bool
	// lease is another box's. A leased write without one goes on ours.
	lease clientv3.LeaseID
}

// Begin starts a change.
func (s *Store) Begin() *Change { return &Change{store: s} }

// Roomy reports whether one more step fits, even the restoring of a hold on the 56 slices of eight cards.
// etcd's default limits are 128 writes, as many checks, and 1.5 MiB.
func (c *Change) Roomy() bool { return max(len(c.writes), len(c.checks)) < 60 && c.bytes < 256<<10 }

// Size is the number of keys that the change writes.
func (c *Change) Size() int { return len(c.writes) }

func put[Record any](c *Change, key string, record Record, leased bool) {
	value, err := json.Marshal(record)
	c.err, c.bytes = errors.Join(c.err, err), c.bytes+len(value)
	c.writes = append(c.writes, write{key: key, value: string(value), leased: leased})
}

func (c *Change) delete(keys ...string) {
	for _, key := range keys {
		c.writes = append(c.writes, write{key: key, deleted: true})
	}
}

func (c *Change) unchanged(key string) {
	c.checks = append(c.checks, clientv3.Compare(clientv3.ModRevision(key), "=", c.store.state.revisions[key]))
}

// Enqueue adds a request, unless its id is in use.
func (c *Change) Enqueue(r lease.Request) {
	c.unqueued(r.ID)
	c.checks = append(c.checks, absent(key(claims, r.ID)), absent(key(forced, r.ID)))
	put(c, key(requests, r.ID), r, false)
}

// unqueued allows for a request that cannot be read, which its own box then writes anew.
func (c *Change) unqueued(id lease.HoldID) {
	if request := key(requests, id); c.store.state.Damaged[request] != nil {
		c.unchanged(request)
	} else {
		c.checks = append(c.checks, absent(request))
	}
}

// Attend says that a request's waiter is connected.
func (c *Change) Attend(id lease.HoldID) {
	c.beside(key(requests, id))
	put(c, key(present, id), true, true)
}

// Excuse says that a request's waiter could not use a grant now.
func (c *Change) Excuse(id lease.HoldID) { c.delete(key(present, id)) }

// beside keeps a leased key from outliving the record that it is about, which another box may have just removed.
func (c *Change) beside(record string) {
	if !slices.ContainsFunc(c.writes, func(w write) bool { return w.key == record }) {
		c.checks = append(c.checks, exists(record))
	}
}

// Drop takes a request out of the queue.
func (c *Change) Drop(id lease.HoldID) {
	c.checks = append(c.checks, exists(key(requests, id)))
	c.unchanged(key(requests, id))
	c.delete(key(requests, id), key(present, id))
}

// Grant turns a request into a hold, if it is still queued, its waiter is still
// present, and none of its cards has been granted or drained since the last Sync.
func (c *Change) Grant(h lease.Hold, vouch lease.Judgement) {
	if h.Kind != lease.JobKind {
		c.checks = append(c.checks, exists(key(present, h.ID)))
	}
	c.unchanged(key(drains, h.Granter()))
	c.Drop(h.ID)
	c.claim(h)
	c.Vouch(h.ID, vouch)
	if h.Remote() {
		// The first vouch is as good as the waiter's presence, and ends with it.
		c.writes[len(c.writes)-1].lease = c.store.state.leases[key(present, h.ID)]
	}
}

// Admit is Enqueue and Grant in one, for a request that need not wait.
func (c *Change) Admit(h lease.Hold, vouch lease.Judgement) {
	c.checks = append(c.checks, absent(key(requests, h.ID)), absent(key(forced, h.ID)))
	c.unchanged(key(drains, h.Granter()))
	c.claim(h)
	c.Vouch(h.ID, vouch)
}

// Ration makes a grant conflict with any other rationed one, so that two boxes cannot both give a user the last card that a limit allows.
func (c *Change) Ration(id lease.HoldID) {
	c.unchanged(rationKey)
	put(c, rationKey, id, false)
}

// Restore writes a hold that exists already: one that this store had not heard of, or had forced out.
func (c *Change) Restore(h lease.Hold) {
	c.delete(key(requests, h.ID), key(present, h.ID), key(forced, h.ID))
	c.claim(h)
}

func (c *Change) claim(h lease.Hold) {
	c.checks = append(c.checks, absent(key(claims, h.ID)))
	put(c, key(claims, h.ID), h, false)
	guarded := map[string]bool{}
	for _, card := range h.Cards {
		for _, guard := range guardKeys(card) {
			if !guarded[guard] {
				guarded[guard] = true
				c.unchanged(guard)
				put(c, guard, h.ID, false)
			}
		}
	}
}

// Amend rewrites a hold's deadline, descendants, checks or cancellation.
func (c *Change) Amend(h lease.Hold) {
	c.checks = append(c.checks, exists(key(claims, h.ID)))
	c.unchanged(key(claims, h.ID))
	put(c, key(claims, h.ID), h, false)
}

// Vouch records this box's word on a holder, for as long as the box's lease lasts.
func (c *Change) Vouch(id lease.HoldID, judgement lease.Judgement) {
	c.beside(key(claims, id))
	put(c, key(vouches, id), judgement, true)
}

// End removes a hold and adds it to the history. A force leaves a tombstone.
func (c *Change) End(e lease.Ending) {
	c.Unclaim(e.Hold.ID)
	if e.How == lease.Forced {
		put(c, key(forced, e.Hold.ID), e, false)
	}
	c.Note(e)
}

// Unclaim removes a hold without ending it. It is for a box that takes its holds out of the lab.
func (c *Change) Unclaim(id lease.HoldID) {
	c.checks = append(c.checks, exists(key(claims, id)))
	c.unchanged(key(claims, id))
	c.delete(key(claims, id), key(vouches, id))
}

// Note adds to the history. By itself, it is for a legacy holder, which has no claim.
func (c *Change) Note(e lease.Ending) {
	e.Hold.Descendants = nil
	put(c, historyKey(e.At, e.Hold.ID), e, false)
}

// Requeue takes back a grant that nobody has been told of, and gives the request its old place.
func (c *Change) Requeue(h lease.Hold) {
	c.Unclaim(h.ID)
	put(c, key(requests, h.ID), h.Request, false)
}

// PutLock records a watched lock.
func (c *Change) PutLock(l lease.Lock) {
	c.unchanged(lockKey(l))
	put(c, lockKey(l), l, false)
}

// DropLock forgets one.
func (c *Change) DropLock(l lease.Lock) {
	c.checks = append(c.checks, exists(lockKey(l)))
	c.delete(lockKey(l))
}

// AmendForce rewrites a tombstone.
func (c *Change) AmendForce(e lease.Ending) {
	c.checks = append(c.checks, exists(key(forced, e.Hold.ID)))
	put(c, key(forced, e.Hold.ID), e, false)
}

// Bury removes the tombstone of a forced holder that is now known to be dead.
func (c *Change) Bury(id lease.HoldID) {
	c.checks = append(c.checks, exists(key(forced, id)))
	c.delete(key(forced, id))
}
