package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// Commit makes the change durable. After an error other than ErrConflict it
// may have committed all the same; the next Sync finds out.
func (c *Change) Commit(ctx context.Context) error {
	if c.err != nil || len(c.writes) == 0 {
		return c.err
	}
	s := c.store
	if fence := key(fences, s.options.Writer); s.options.Writer != "" {
		if c.unchanged(fence); !s.fenced {
			put(c, fence, true, false)
		}
	}
	err := c.attempt(ctx)
	if errors.Is(err, rpctypes.ErrNoSpace) {
		if err = s.reclaim(ctx, true); err == nil {
			err = c.attempt(ctx)
		}
		// etcd applies the transaction that fills it, and then reports the lack of space. The conflict may be with that one.
		if errors.Is(err, ErrConflict) {
			err = errors.New("it was full for a moment")
		}
	}
	switch {
	case err == nil, errors.Is(err, ErrConflict):
		return err
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		s.lease, s.unsure = clientv3.NoLease, true
		return ErrConflict
	case errors.Is(err, rpctypes.ErrNoSpace):
		s.unsure = true
		return fmt.Errorf("cannot write to the store, which is full: raise store.quota or lower history.keep in the config, then run dibs stop: %w", err)
	default:
		s.unsure = true
		return failed("write to the store", err)
	}
}

func (c *Change) attempt(ctx context.Context) error {
	s := c.store
	// A caller that hangs up must not leave the outcome in doubt.
	ctx, cancel := s.bound(context.WithoutCancel(ctx))
	defer cancel()
	ops := append(make([]clientv3.Op, 0, len(c.writes)+1), beat())
	for _, w := range c.writes {
		switch {
		case w.prefix:
			ops = append(ops, clientv3.OpDelete(w.key, clientv3.WithPrefix()))
		case w.deleted:
			ops = append(ops, clientv3.OpDelete(w.key))
		case w.leased:
			if err := s.ensureLease(ctx); err != nil {
				return err
			}
			ops = append(ops, clientv3.OpPut(w.key, w.value, clientv3.WithLease(cmp.Or(w.lease, s.lease))))
		default:
			ops = append(ops, clientv3.OpPut(w.key, w.value))
		}
	}
	response, err := s.etcd.Txn(ctx).If(append(c.checks, inEpoch(*s.epoch.Load()))...).Then(ops...).Else(clientv3.OpGet(pulseKey)).Commit()
	if err != nil {
		return err
	}
	if response.Succeeded {
		s.fenced = true
		s.expect(response.Header.Revision)
		return nil
	}
	// If no newer transaction explains the conflict, a lease has ended or the store has been replaced.
	pulse := pulseIn(response)
	s.expect(pulse)
	s.unsure = s.unsure || pulse <= s.revision
	return ErrConflict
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
	ctx, cancel := s.bound(ctx)
	defer cancel()
	switch _, err := s.etcd.KeepAliveOnce(ctx, s.lease); {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		s.lease = clientv3.NoLease
	case err != nil:
		return failed("renew the lease", err)
	}
	s.renewed = time.Now()
	return nil
}

// Inherit takes over the lease of the Store that this one replaces, which saves vouching for everything again.
func (s *Store) Inherit(old *Store) {
	if *old.epoch.Load() == *s.epoch.Load() {
		s.lease = old.lease
	}
}

// Vouched reports whether this judgement is stored, on the lease that this Store renews.
func (s *Store) Vouched(id lease.HoldID, judgement lease.Judgement) bool {
	return s.ours(key(vouches, id)) && s.state.Vouches[id] == judgement
}

// Attended reports whether a waiter's presence is stored, on the lease that this Store renews.
func (s *Store) Attended(id lease.HoldID) bool { return s.ours(key(present, id)) }

// Announced reports whether the box is stored as up, on the lease that this Store renews.
func (s *Store) Announced(id lease.BoxID) bool { return s.ours(key(up, id)) }

func (s *Store) ours(key string) bool {
	return s.lease != clientv3.NoLease && s.state.leases[key] == s.lease
}
