package web

import (
	"context"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// feed follows the coordinator for all browsers at once, and only while there is one: watching makes boxes probe their cards.
type feed struct {
	client *client.Client
	watch  protocol.Watch

	mu      sync.Mutex
	viewers int
	stop    context.CancelFunc
	// latest outlasts the viewers, so that the next one has the last known state if the coordinator does not answer.
	latest snapshot
	// published is closed, and replaced, with each snapshot.
	published chan struct{}
}

// snapshot is the lab at one moment. It is never changed.
type snapshot struct {
	// status is nil until the coordinator has answered once.
	status   *protocol.Status
	revision int64
	received time.Time
	// failure is why no newer one has come.
	failure error
}

// problem says why it may be out of date, or is empty.
func (s snapshot) problem() string {
	// A coordinator sends a frame every 3 s at the slowest.
	const longestSilence = 5 * time.Second
	switch {
	case s.failure != nil:
		return s.failure.Error()
	case time.Since(s.received) > longestSilence:
		return "the coordinator does not answer"
	case s.status.Stale != nil:
		return s.status.Stale.Reason
	default:
		return ""
	}
}

func (s snapshot) live() bool { return s.problem() == "" }

// age is how many seconds ago the lab was so, or nil if that is unknown.
func (s snapshot) age() *int64 {
	if s.status == nil {
		return nil
	}
	since := int64(time.Since(s.received).Seconds())
	switch stale := s.status.Stale; {
	case stale == nil:
		return &since
	case stale.AgeSeconds == nil:
		return nil
	default:
		return new(since + *stale.AgeSeconds)
	}
}

func newFeed(c *client.Client, watch protocol.Watch) *feed {
	return &feed{client: c, watch: watch, published: make(chan struct{})}
}

func (f *feed) join() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.viewers++
	if f.viewers == 1 {
		var ctx context.Context
		ctx, f.stop = context.WithCancel(context.Background())
		go f.follow(ctx)
	}
}

// leave takes effect a little later, because a browser that follows a link is back at once.
func (f *feed) leave() {
	time.AfterFunc(3*time.Second, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.viewers--
		if f.viewers == 0 {
			f.stop()
		}
	})
}

func (f *feed) current() (latest snapshot, superseded <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest, f.published
}

func (f *feed) publish(ctx context.Context, s snapshot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() == nil {
		close(f.published)
		f.latest, f.published = s, make(chan struct{})
	}
}

func (f *feed) follow(ctx context.Context) {
	for ctx.Err() == nil {
		err := f.client.Watch(ctx, f.watch, func(frame protocol.Frame) error {
			f.publish(ctx, snapshot{status: frame.Status, revision: frame.Revision, received: time.Now()})
			return nil
		})
		last, _ := f.current()
		last.failure = err
		f.publish(ctx, last)
		pause(ctx, time.Second/2)
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}

// knownCards are those of the last status, which may be old.
func (s *Server) knownCards() []protocol.Card {
	if lab, _ := s.front.current(); lab.status != nil {
		return lab.status.Cards
	}
	return nil
}
