package store

import (
	"context"
	"fmt"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// mailbox passes watch events to the goroutine that owns the Store.
type mailbox struct {
	mu     sync.Mutex
	events []*clientv3.Event
	broken bool
	// arrived wakes Sync. changed wakes the coordinator, which then calls Sync.
	arrived, changed chan struct{}
}

func newMailbox() *mailbox {
	return &mailbox{arrived: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
}

func (m *mailbox) put(events []*clientv3.Event, broken bool) {
	m.mu.Lock()
	m.events, m.broken = append(m.events, events...), m.broken || broken
	m.mu.Unlock()
	for _, bell := range []chan struct{}{m.arrived, m.changed} {
		select {
		case bell <- struct{}{}:
		default:
		}
	}
}

func (m *mailbox) take() (events []*clientv3.Event, broken bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	events, broken, m.events, m.broken = m.events, m.broken, nil, false
	return events, broken
}

// Changed signals that Sync has something to apply. It may be read from any goroutine.
func (s *Store) Changed() <-chan struct{} { return s.events.changed }

// Sync brings the state up to date, at least as far as this Store's own last
// write. The result is valid until the next call of Sync.
func (s *Store) Sync(ctx context.Context) (*State, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		events, broken := s.events.take()
		if s.unsure = s.unsure || broken; s.unsure {
			return &s.state, s.reload(ctx)
		}
		loaded := s.revision
		for _, event := range events {
			if event.Kv.ModRevision <= loaded {
				continue
			}
			if err := s.state.apply(event.Kv, event.Type == clientv3.EventTypeDelete); err != nil {
				s.unsure = true
				return nil, err
			}
			s.revision = event.Kv.ModRevision
		}
		if s.revision >= s.written {
			return &s.state, nil
		}
		select {
		case <-s.events.arrived:
		case <-ctx.Done():
			s.unsure = true
			return nil, fmt.Errorf("cannot follow the store: %w", ctx.Err())
		}
	}
}

func (s *Store) reload(ctx context.Context) error {
	s.stopWatch()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found, err := s.etcd.Get(ctx, livePrefix, clientv3.WithPrefix())
	if err != nil {
		return fmt.Errorf("cannot read the store: %w", err)
	}
	state := newState()
	for _, kv := range found.Kvs {
		if err := state.apply(kv, false); err != nil {
			return err
		}
	}
	s.state, s.revision, s.unsure = state, found.Header.Revision, false

	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	responses := s.etcd.Watch(watching, livePrefix, clientv3.WithPrefix(), clientv3.WithRev(s.revision+1))
	done := make(chan struct{})
	s.stopWatch = func() { stop(); <-done }
	go func() {
		defer close(done)
		for response := range responses {
			s.events.put(response.Events, response.Err() != nil && watching.Err() == nil)
		}
		if watching.Err() == nil {
			s.events.put(nil, true)
		}
	}()
	return nil
}
