package store

import (
	"context"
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

// Pulse fails unless the store has a quorum, and has the next Sync catch up with every
// transaction that ended before the call. Any goroutine may call it.
func (s *Store) Pulse(ctx context.Context) error {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	known := s.due.Load()
	response, err := s.etcd.Txn(ctx).If(inEpoch(*s.epoch.Load())).Then(clientv3.OpGet(pulseKey)).Commit()
	switch {
	case err != nil:
		return failed("reach the store", err)
	case !response.Succeeded || response.Header.Revision < known:
		s.events.put(nil, true) // it has been replaced, or put back to an earlier time
	default:
		s.expect(pulseIn(response))
	}
	return nil
}

func (s *Store) expect(revision int64) {
	for due := s.due.Load(); due < revision && !s.due.CompareAndSwap(due, revision); {
		due = s.due.Load()
	}
}

// Sync brings the state up to date, at least as far as this Store's own last
// write and its last Pulse. The result is valid until the next call of Sync.
func (s *Store) Sync(ctx context.Context) (*State, error) {
	for due := s.due.Load(); ; {
		events, broken := s.events.take()
		if s.unsure = s.unsure || broken || s.tampered(events); s.unsure {
			return &s.state, s.reload(ctx)
		}
		if err := s.applyAll(events); err != nil {
			return nil, err
		}
		if s.revision >= due {
			return &s.state, nil
		}
		waiting, cancel := s.bound(ctx)
		select {
		case <-s.events.arrived:
			cancel()
		case <-waiting.Done():
			cancel()
			s.unsure = true
			return nil, failed("follow the store", waiting.Err())
		}
	}
}

// tampered reports whether a claim was deleted by something other than a Change, such as etcdctl. That frees no card.
func (s *Store) tampered(events []*clientv3.Event) bool {
	var pulse int64
	for _, event := range events {
		whole, deleted := string(event.Kv.Key), event.Type == clientv3.EventTypeDelete
		if whole == pulseKey && !deleted {
			pulse = event.Kv.ModRevision
		} else if t, _ := splitKey(whole); deleted && (t == claims || whole == pulseKey) && event.Kv.ModRevision != pulse {
			return true
		}
	}
	return false
}

func (s *Store) applyAll(events []*clientv3.Event) error {
	loaded := s.revision
	for _, event := range events {
		if event.Kv.ModRevision <= loaded {
			continue
		}
		if err := s.state.apply(event.Kv, event.Type == clientv3.EventTypeDelete); err != nil {
			s.unsure = true
			return err
		}
		s.revision, s.state.Revision = event.Kv.ModRevision, event.Kv.ModRevision
	}
	return nil
}

func (s *Store) reload(ctx context.Context) error {
	s.stopWatch()
	s.events.take()
	epoch, err := prepare(ctx, s.etcd)
	if err != nil {
		return err
	}
	found, err := s.get(ctx, livePrefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	state := newState()
	for _, kv := range found.Kvs {
		if err := state.apply(kv, false); err != nil {
			return err
		}
	}
	state.Loads, state.Revision = s.state.Loads+1, found.Header.Revision
	s.state, s.revision, s.unsure = state, found.Header.Revision, false
	s.epoch.Store(&epoch)
	s.due.Store(s.revision)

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
