package web

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// The most that the page lists: requests under each box, running jobs, and finished ones.
const (
	mostQueued   = 25
	mostRunning  = 200
	mostFinished = 20
)

// feed follows the coordinator for all browsers at once, and only while there is one: watching makes boxes probe their cards.
type feed struct {
	client *client.Client

	mu      sync.Mutex
	viewers int
	stop    context.CancelFunc
	latest  *edition
	// published is closed, and replaced, with each edition.
	published chan struct{}
}

// edition is the page at one moment. It is never changed.
type edition struct {
	parts []part
	// problem says why the parts may be out of date.
	problem string
	cards   []protocol.Card
	// holds changes when the timeline does, other than by the passing of time.
	holds string
}

func newFeed(c *client.Client) *feed { return &feed{client: c, published: make(chan struct{})} }

func (f *feed) join() (leave func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.viewers++; f.viewers == 1 {
		var ctx context.Context
		ctx, f.stop = context.WithCancel(context.Background())
		go f.follow(ctx)
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.viewers--; f.viewers == 0 {
			f.stop()
			f.latest = nil
		}
	}
}

// current returns nil before the first edition.
func (f *feed) current() (latest *edition, superseded <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest, f.published
}

func (f *feed) publish(ctx context.Context, e edition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() == nil {
		close(f.published)
		f.latest, f.published = &e, make(chan struct{})
	}
}

func (f *feed) follow(ctx context.Context) {
	var last edition
	var jobs []protocol.Job
	for ctx.Err() == nil {
		var listed int64
		err := f.client.Watch(ctx, protocol.Watch{Queue: mostQueued}, func(frame protocol.Frame) (err error) {
			if frame.Revision != listed && frame.Status.Stale == nil {
				if fresh, err := f.jobs(ctx); err == nil {
					jobs, listed = fresh, frame.Revision
				}
			}
			if last, err = compose(*frame.Status, jobs, time.Now(), last); err == nil {
				f.publish(ctx, last)
			}
			return err
		})
		last.problem = err.Error()
		f.publish(ctx, last)
		select {
		case <-time.After(time.Second / 2):
		case <-ctx.Done():
		}
	}
}

// jobs gives up quickly, because the cards matter more.
func (f *feed) jobs(ctx context.Context) ([]protocol.Job, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	running, err1 := f.client.Jobs(ctx, protocol.JobsQuery{States: []lease.JobState{lease.Running}, Limit: mostRunning})
	finished, err2 := f.client.Jobs(ctx, protocol.JobsQuery{States: lease.JobStates()[2:], Limit: mostFinished})
	return append(running.Jobs, finished.Jobs...), cmp.Or(err1, err2)
}

// update is one event for a browser. Parts lists them all, in order, and has the markup of those that have changed.
type update struct {
	Parts   []partUpdate `json:"parts"`
	Problem string       `json:"problem"`
	Holds   string       `json:"holds"`
}

type partUpdate struct {
	ID   string `json:"id"`
	HTML string `json:"html,omitempty"`
}

// serve skips the editions that a slow browser has missed.
func (f *feed) serve(w http.ResponseWriter, r *http.Request) {
	defer f.join()()
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	stream := http.NewResponseController(w)
	sent := map[string]string{}
	for {
		latest, superseded := f.current()
		if latest != nil {
			news, has := update{Parts: []partUpdate{}, Problem: latest.problem, Holds: latest.holds}, map[string]string{}
			for _, p := range latest.parts {
				if has[p.id] = p.html; sent[p.id] == p.html {
					p.html = ""
				}
				news.Parts = append(news.Parts, partUpdate{ID: p.id, HTML: p.html})
			}
			sent = has
			_ = stream.SetWriteDeadline(time.Now().Add(time.Minute))
			fmt.Fprint(w, "retry: 1000\ndata: ")
			encoder := json.NewEncoder(w)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(news)
			if fmt.Fprintln(w); stream.Flush() != nil {
				return
			}
		}
		select {
		case <-superseded:
		case <-r.Context().Done():
			return
		}
	}
}

// knownCards are those of the last status, which may be old.
func (s *Server) knownCards() []protocol.Card {
	if latest, _ := s.feed.current(); latest != nil {
		return latest.cards
	}
	return nil
}
