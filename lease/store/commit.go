package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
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
	if errors.Is(err, rpctypes.ErrNoSpace) && s.makeRoom(ctx) {
		err = c.attempt(ctx)
		// etcd applies the transaction that fills it, and then reports the lack of space. The conflict may be with that one.
		if errors.Is(err, ErrConflict) {
			err = errors.New("it was full for a moment")
		}
	}
	switch {
	case err == nil, errors.Is(err, ErrConflict):
		return err
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		s.lease.Store(nil)
		s.unsure = true
		return ErrConflict
	case errors.Is(err, rpctypes.ErrNoSpace):
		s.unsure = true
		return fmt.Errorf("cannot write to the store, which is full: raise store.quota in the config, then run dibs stop: %w", err)
	case oversized(err):
		return failed("write to the store", err)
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
			ours, err := s.ensureLease(ctx)
			if err != nil {
				return err
			}
			ops = append(ops, clientv3.OpPut(w.key, w.value, clientv3.WithLease(cmp.Or(w.lease, ours))))
		default:
			ops = append(ops, clientv3.OpPut(w.key, w.value))
		}
	}
	response, err := s.etcd.Txn(ctx).If(append(c.checks, inEpoch(*s.epoch.Load()))...).Then(ops...).Else(clientv3.OpGet(pulseKey)).Commit()
	if err != nil {
		return err
	}
	if response.Succeeded {
		s.fenced, s.fullSince = true, time.Time{}
		s.upkeep.written.Add(int64(c.bytes))
		s.expect(response.Header.Revision)
		return nil
	}
	// If no newer transaction explains the conflict, a lease has ended or the store has been replaced.
	pulse := pulseIn(response)
	s.expect(pulse)
	s.unsure = s.unsure || pulse <= s.revision
	return ErrConflict
}
