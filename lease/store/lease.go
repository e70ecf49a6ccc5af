package store

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// ownLease is the one that this box's vouches and presence are on.
type ownLease struct {
	id      clientv3.LeaseID
	renewed time.Time
}

func (s *Store) ensureLease(ctx context.Context) (clientv3.LeaseID, error) {
	if own := s.lease.Load(); own != nil {
		return own.id, nil
	}
	granted, err := s.etcd.Grant(ctx, int64((s.options.TTL+time.Second-1)/time.Second))
	if err != nil {
		return clientv3.NoLease, err
	}
	s.lease.Store(&ownLease{id: granted.ID, renewed: time.Now()})
	return granted.ID, nil
}

// Renew keeps this box's vouches and presence alive. Call it several times in each TTL, from any goroutine.
func (s *Store) Renew(ctx context.Context) error {
	own := s.lease.Load()
	if own == nil || time.Since(own.renewed) < s.options.TTL/4 {
		return nil
	}
	ctx, cancel := s.bound(ctx)
	defer cancel()
	switch _, err := s.etcd.KeepAliveOnce(ctx, own.id); {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		s.lease.CompareAndSwap(own, nil)
	case err != nil:
		return failed("renew the lease", err)
	default:
		s.lease.CompareAndSwap(own, &ownLease{id: own.id, renewed: time.Now()})
	}
	return nil
}

// Inherit takes over the lease of the Store that this one replaces, which saves vouching for everything again.
func (s *Store) Inherit(old *Store) {
	if own := old.lease.Load(); own != nil && *old.epoch.Load() == *s.epoch.Load() {
		s.lease.Store(&ownLease{id: own.id})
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
	own := s.lease.Load()
	return own != nil && s.state.leases[key] == own.id
}
