package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// Change is one transaction. Each step compares the keys that it was decided on
// with the state of the last Sync, so a stale or repeated change writes nothing.
type Change struct {
	store  *Store
	checks []clientv3.Cmp
	writes []write
	err    error
}

type write struct {
	key, value      string
	deleted, leased bool
}

// Begin starts a change.
func (s *Store) Begin() *Change { return &Change{store: s} }

// Size is the number of keys that the change writes.
func (c *Change) Size() int { return len(c.writes) }

func put[Record any](c *Change, key string, record Record, leased bool) {
	value, err := json.Marshal(record)
	c.err = errors.Join(c.err, err)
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

// PutBox records a box and its cards.
func (c *Change) PutBox(box Box) { put(c, key(boxes, box.ID), box, false) }

// Enqueue adds a request, unless its id is in use.
func (c *Change) Enqueue(r lease.Request) {
	c.checks = append(c.checks, absent(key(requests, r.ID)), absent(key(claims, r.ID)), absent(key(forced, r.ID)))
	put(c, key(requests, r.ID), r, false)
}

// Attend says that a request's waiter is connected.
func (c *Change) Attend(id lease.HoldID) { put(c, key(present, id), true, true) }

// Drop takes a request out of the queue.
func (c *Change) Drop(id lease.HoldID) {
	c.checks = append(c.checks, exists(key(requests, id)))
	c.delete(key(requests, id), key(present, id))
}

// Grant turns a request into a hold, if it is still queued, its waiter is still
// present, and none of its cards has been granted since the last Sync.
func (c *Change) Grant(h lease.Hold, vouch lease.Judgement) {
	c.checks = append(c.checks, exists(key(present, h.ID)))
	c.Drop(h.ID)
	c.claim(h)
	c.Vouch(h.ID, vouch)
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

// Amend rewrites a hold's deadline or descendants.
func (c *Change) Amend(h lease.Hold) {
	c.checks = append(c.checks, exists(key(claims, h.ID)))
	c.unchanged(key(claims, h.ID))
	put(c, key(claims, h.ID), h, false)
}

// Vouch records this box's word on a holder, for as long as the box's lease lasts.
func (c *Change) Vouch(id lease.HoldID, judgement lease.Judgement) {
	put(c, key(vouches, id), judgement, true)
}

// End removes a hold and adds it to the history. A force leaves a tombstone.
func (c *Change) End(e lease.Ending) {
	id := e.Hold.ID
	c.checks = append(c.checks, exists(key(claims, id)))
	c.unchanged(key(claims, id))
	c.delete(key(claims, id), key(vouches, id))
	if e.How == lease.Forced {
		put(c, key(forced, id), e, false)
	}
	c.Note(e)
}

// Note adds to the history. By itself, it is for a legacy holder, which has no claim.
func (c *Change) Note(e lease.Ending) {
	e.Hold.Descendants = nil
	put(c, historyKey(e.At, e.Hold.ID), e, false)
}

// Requeue takes back a grant that nobody has been told of, and gives the request its old place.
func (c *Change) Requeue(h lease.Hold) {
	c.checks = append(c.checks, exists(key(claims, h.ID)))
	c.delete(key(claims, h.ID), key(vouches, h.ID))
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

// Bury removes the tombstone of a forced holder that is now known to be dead.
func (c *Change) Bury(id lease.HoldID) {
	c.checks = append(c.checks, exists(key(forced, id)))
	c.delete(key(forced, id))
}

// Commit makes the change durable. After an error other than ErrConflict it
// may have committed all the same; the next Sync finds out.
func (c *Change) Commit(ctx context.Context) error {
	if c.err != nil || len(c.writes) == 0 {
		return c.err
	}
	s := c.store
	err := c.attempt(ctx)
	if errors.Is(err, rpctypes.ErrNoSpace) {
		if err = s.reclaim(ctx, true); err == nil {
			err = c.attempt(ctx)
		}
	}
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		s.lease, err = clientv3.NoLease, ErrConflict
	}
	if err != nil {
		s.unsure = true
	}
	if errors.Is(err, rpctypes.ErrNoSpace) {
		return fmt.Errorf("cannot write to the store, which is full: raise store.quota or lower history.keep in the config, then run dibs stop: %w", err)
	}
	if err != nil && !errors.Is(err, ErrConflict) {
		return fmt.Errorf("cannot write to the store: %w", err)
	}
	return err
}

func (c *Change) attempt(ctx context.Context) error {
	s := c.store
	// A caller that hangs up must not leave the outcome in doubt.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	ops := make([]clientv3.Op, len(c.writes))
	for i, w := range c.writes {
		switch {
		case w.deleted:
			ops[i] = clientv3.OpDelete(w.key)
		case w.leased:
			if err := s.ensureLease(ctx); err != nil {
				return err
			}
			ops[i] = clientv3.OpPut(w.key, w.value, clientv3.WithLease(s.lease))
		default:
			ops[i] = clientv3.OpPut(w.key, w.value)
		}
	}
	response, err := s.etcd.Txn(ctx).If(c.checks...).Then(ops...).Commit()
	if err != nil {
		return err
	}
	if !response.Succeeded {
		return ErrConflict
	}
	s.written = response.Header.Revision
	return nil
}

func (s *Store) ensureLease(ctx context.Context) error {
	if s.lease != clientv3.NoLease {
		return nil
	}
	granted, err := s.etcd.Grant(ctx, int64((s.options.TTL+time.Second-1)/time.Second))
	if err != nil {
		return err
	}
	s.lease, s.renewed = granted.ID, time.Now()
	return nil
}

// Renew keeps this box's vouches and presence alive. Call it several times in each TTL.
func (s *Store) Renew(ctx context.Context) error {
	if s.lease == clientv3.NoLease || time.Since(s.renewed) < s.options.TTL/4 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch _, err := s.etcd.KeepAliveOnce(ctx, s.lease); {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		s.lease = clientv3.NoLease
	case err != nil:
		return fmt.Errorf("cannot renew the lease: %w", err)
	}
	s.renewed = time.Now()
	return nil
}

// Vouched reports whether this judgement is stored, on the lease that this Store renews.
func (s *Store) Vouched(id lease.HoldID, judgement lease.Judgement) bool {
	return s.ours(key(vouches, id)) && s.state.Vouches[id] == judgement
}

// Attended reports whether a waiter's presence is stored, on the lease that this Store renews.
func (s *Store) Attended(id lease.HoldID) bool { return s.ours(key(present, id)) }

func (s *Store) ours(key string) bool {
	return s.lease != clientv3.NoLease && s.state.leases[key] == s.lease
}
