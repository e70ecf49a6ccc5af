package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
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

// upkeep is what Maintain remembers.
type upkeep struct {
	// written counts the bytes of this Store's commits.
	written atomic.Int64
	size    atomic.Pointer[measure]

	// turn is held for the rest. It is a channel so that a wait for it can be given up.
	turn      chan struct{}
	reclaimed time.Time
	// compacted is the revision of the last compaction, and writtenThen and leastSince tell how much has been added since.
	compacted               int64
	writtenThen, leastSince int64
	// futile says that the last defragmentation left the store all but full.
	futile bool
}

// measure is etcd's word on its size. It lags by a moment, so it is taken to cover only what was written before the one before it.
type measure struct {
	used, quota      int64
	covered, written int64
	// revision is as far as this Store had seen, and settled says that it had seen no more than for the one before.
	revision int64
	settled  bool
}

// Space returns the bytes that are in use, and etcd's quota, which is zero if it is not known.
// Maintain measures them. Any goroutine may call it.
func (s *Store) Space() (used, quota int64) {
	m := cmp.Or(s.upkeep.size.Load(), &measure{})
	return m.used + s.upkeep.written.Load() - m.covered, m.quota
}

// Maintain trims the history, compacts and defragments, once enough has been written to make that worthwhile.
// It may take a minute. Call it about once a second, from any goroutine.
func (s *Store) Maintain(ctx context.Context) error {
	u := &s.upkeep
	select {
	case u.turn <- struct{}{}:
		defer func() { <-u.turn }()
	default:
		return nil
	}
	m := s.measure(ctx)
	// A store that is well filled when it is opened counts as having just grown so.
	if u.leastSince > m.used || u.leastSince == 0 && m.used < m.quota/5*2 {
		u.leastSince = m.used
	}
	grown := m.quota > 0 && max(m.used-u.leastSince, m.written-u.writtenThen) > m.quota/32
	// A box with no member of its own cannot free space, so one that has does it for all.
	full := s.options.Full != nil && s.options.Full() && time.Since(u.reclaimed) > 5*time.Second
	if !full && !grown && m.revision-u.compacted < compactEvery {
		return nil
	}
	u.compacted, u.writtenThen, u.leastSince = m.revision, m.written, m.used
	u.size.Store(&measure{used: m.used, quota: m.quota, covered: m.covered, written: m.written})
	return s.reclaim(ctx, full)
}

// measure asks etcd only while the store changes. An etcd that does not say is taken to have room.
func (s *Store) measure(ctx context.Context) *measure {
	last, revision := cmp.Or(s.upkeep.size.Load(), &measure{}), s.due.Load()
	// A read that was open during a compaction keeps its pages from counting as free, and a store that refuses work has no write to mend that.
	if last.used > last.quota/5*2 && time.Since(s.upkeep.reclaimed) < 10*time.Second && s.options.Settle != nil {
		s.options.Settle()
	} else if last.settled && last.revision == revision {
		return last
	}
	next := &measure{covered: last.written, written: s.upkeep.written.Load(), revision: revision, settled: last.revision == revision}
	ctx, cancel := s.bound(ctx)
	defer cancel()
	if status, err := s.etcd.Status(ctx, ""); err == nil {
		next.used, next.quota = status.DbSizeInUse, status.DbSizeQuota
	}
	s.upkeep.size.Store(next)
	return next
}

// makeRoom is for a write that has found the store full. Only the first of a spell waits, and not for long.
func (s *Store) makeRoom(ctx context.Context) (made bool) {
	const patience = 2 * time.Second
	if time.Since(s.fullSince) < time.Minute {
		return false
	}
	s.fullSince = time.Now()
	done := make(chan error, 1)
	go func() {
		s.upkeep.turn <- struct{}{}
		defer func() { <-s.upkeep.turn }()
		done <- s.reclaim(context.WithoutCancel(ctx), true)
	}()
	select {
	case err := <-done:
		return err == nil
	case <-time.After(patience):
		return false
	}
}

// reclaim frees space. When the store is full, it also clears etcd's alarm, which outlasts a restart.
func (s *Store) reclaim(ctx context.Context, full bool) error {
	ctx, cancel := bound(ctx, s.etcd, time.Minute)
	defer cancel()
	s.upkeep.reclaimed = time.Now()
	if err := errors.Join(s.trimHistory(ctx), s.trimJobs(ctx, finishedPrefix), s.trimJobs(ctx, taskPrefix)); err != nil {
		return fmt.Errorf("cannot trim the history: %w", err)
	}
	if s.options.Defragment == nil {
		return nil
	}
	if err := s.compact(ctx, full); err != nil || !full {
		return err
	}
	return s.clearAlarms(ctx)
}

func (s *Store) compact(ctx context.Context, full bool) error {
	before, err := s.etcd.Status(ctx, "")
	if err != nil {
		return fmt.Errorf("cannot read the store's size: %w", err)
	}
	if _, err := s.etcd.Compact(ctx, before.Header.Revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("cannot compact the store: %w", err)
	}
	defer s.shed()
	if s.options.Settle != nil {
		s.options.Settle()
	}
	spare, brim := before.DbSize-before.DbSizeInUse, before.DbSizeQuota/16*15
	switch {
	case full && s.upkeep.futile && before.DbSizeInUse > brim:
		return errors.New("the store is full of records that it must keep")
	case !full && (spare <= worthDefragmenting || spare <= before.DbSizeInUse):
		return nil
	}
	if err := s.options.Defragment(); err != nil {
		return fmt.Errorf("cannot defragment the store: %w", err)
	}
	size, _ := s.Size(ctx)
	s.upkeep.futile = size > brim
	return nil
}

func (s *Store) clearAlarms(ctx context.Context) error {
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

func (s *Store) shed() {
	if s.options.Shed != nil {
		s.options.Shed()
	}
}
