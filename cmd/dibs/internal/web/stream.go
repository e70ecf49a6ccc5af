package web

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"time"
)

// update is one event for a browser. Parts lists them all, in order, and has the markup of those that have changed.
type update struct {
	Parts []partUpdate `json:"parts"`
	// Problem says why the parts may be out of date, and Age by how many seconds.
	Problem string `json:"problem"`
	Age     *int64 `json:"age"`
	// Holds changes when the timeline does, other than by the passing of time.
	Holds string `json:"holds"`
}

type partUpdate struct {
	ID   string `json:"id"`
	HTML string `json:"html,omitempty"`
}

// stream is one browser's. It skips the snapshots that a slow browser has missed.
type stream struct {
	*Server
	at address
	// mistake is what is wrong with the address.
	mistake error
	jobs    jobLists
	// deep says that it has joined the feed of the whole queue.
	deep bool
	sent map[string]view
}

// heartbeat is how often a browser hears from a server that has no news.
const heartbeat = time.Second / 2

func (s *Server) serveEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	out := &stream{Server: s}
	out.at, out.mistake = parseAddress(r.URL.Query())
	s.front.join()
	defer s.front.leave()
	jobs := make(chan jobLists)
	if out.mistake == nil {
		go s.followJobs(r.Context(), out.at, jobs)
	}

	beats := time.NewTicker(heartbeat)
	defer beats.Stop()
	for waited := false; r.Context().Err() == nil; {
		lab, superseded := s.front.current()
		if !out.deep && out.at.job == "" && lab.status != nil && unlisted(lab.status) > 0 {
			out.deep = true
			s.whole.join()
			context.AfterFunc(r.Context(), s.whole.leave)
		}
		_, deepened := s.whole.current()
		// The first event waits a moment for all that it needs, or each link would make the page flicker.
		ready := lab.live() && (out.jobs.read || out.jobs.err != nil)
		if (ready || waited) && out.send(w, lab) != nil {
			return
		}
		select {
		case <-superseded:
		case <-deepened:
		case out.jobs = <-jobs:
		case <-beats.C:
			waited = true
		case <-r.Context().Done():
		}
	}
}

func (out *stream) send(w http.ResponseWriter, lab snapshot) error {
	news := update{Parts: []partUpdate{}, Problem: lab.problem(), Age: lab.age(), Holds: digestOf(lab.status)}
	sent := map[string]view{}
	for _, p := range out.compose(lab) {
		change := partUpdate{ID: p.id}
		if !reflect.DeepEqual(out.sent[p.id], p.view) {
			var err error
			if change.HTML, err = markup(p.view); err != nil {
				return err
			}
		}
		news.Parts, sent[p.id] = append(news.Parts, change), p.view
	}
	out.sent = sent

	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(time.Minute))
	fmt.Fprint(w, "retry: 1000\ndata: ")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(news) // the flush fails too
	fmt.Fprintln(w)
	return control.Flush()
}
