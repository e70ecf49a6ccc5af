package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	compactEvery = 2000 // revisions
	// Defragmenting stops all reads and writes, so it waits until it would win this many bytes, and half the file.
	worthDefragmenting = 32 << 20
)

// Maintain trims the history, compacts and defragments, once enough has been written to make that worthwhile.
func (s *Store) Maintain(ctx context.Context) error {
	// A box with no member of its own cannot free space, so one that has does it for all.
	full := s.options.Full != nil && s.options.Full() && time.Since(s.reclaimed) > 5*time.Second
	if !full && s.revision-s.compacted < compactEvery {
		return nil
	}
	s.compacted = s.revision
	return s.reclaim(ctx, full)
}

// reclaim frees space. When the store is full, it also clears etcd's alarm, which outlasts a restart.
func (s *Store) reclaim(ctx context.Context, full bool) error {
	ctx, cancel := bound(context.WithoutCancel(ctx), s.etcd, time.Minute)
	defer cancel()
	s.reclaimed = time.Now()
	if err := cmp.Or(s.trimHistory(ctx), s.trimJobs(ctx)); err != nil {
		return fmt.Errorf("cannot trim the history: %w", err)
	}
	if s.options.Defragment == nil {
		return nil
	}
	status, err := s.etcd.Status(ctx, "")
	if err != nil {
		return fmt.Errorf("cannot read the store's size: %w", err)
	}
	var options []clientv3.CompactOption
	if full {
		options = append(options, clientv3.WithCompactPhysical())
	}
	if _, err := s.etcd.Compact(ctx, status.Header.Revision, options...); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("cannot compact the store: %w", err)
	}
	if spare := status.DbSize - status.DbSizeInUse; full || spare > worthDefragmenting && spare > status.DbSizeInUse {
		if err := s.options.Defragment(); err != nil {
			return fmt.Errorf("cannot defragment the store: %w", err)
		}
	}
	if !full {
		return nil
	}
	alarms, err := s.etcd.AlarmList(ctx)
	if err != nil {
		return fmt.Errorf("cannot list the store's alarms: %w", err)
	}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			continue
		}
		if _, err := s.etcd.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
			return fmt.Errorf("cannot clear the store's space alarm: %w", err)
		}
	}
	return nil
}

// Size returns that of the database of this box's own member, and false if it has none. Any goroutine may call it.
func (s *Store) Size(ctx context.Context) (bytes int64, ok bool) {
	if s.options.Defragment == nil {
		return 0, false
	}
	ctx, cancel := s.bound(ctx)
	defer cancel()
	status, err := s.etcd.Status(ctx, "")
	if err != nil {
		return 0, false
	}
	return status.DbSize, true
}
