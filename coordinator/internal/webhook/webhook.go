// Package webhook posts events to a URL, without ever making its caller wait.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

const (
	// backlog is how many events of each urgency may wait for a slow receiver.
	backlog   = 1000
	patience  = 10 * time.Second
	mostTries = 4
)

// Sender sends one event at a time. A nil one wants none.
type Sender struct {
	config config.Webhook
	log    *slog.Logger
	client *http.Client
	// alarms go before jobs, so that a night's sweep cannot crowd out a conflict.
	alarms, jobs chan protocol.Event
	problem      atomic.Pointer[string]
}

// New returns nil if no webhook is configured.
func New(c config.Webhook, log *slog.Logger) *Sender {
	if c.URL == "" {
		return nil
	}
	// A redirect would turn the POST into a GET, and look like success.
	client := &http.Client{Timeout: patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &Sender{config: c, log: log, client: client, alarms: make(chan protocol.Event, backlog), jobs: make(chan protocol.Event, backlog)}
}

// Wants reports whether events of a kind are sent.
func (s *Sender) Wants(kind protocol.EventKind) bool {
	return s != nil && slices.Contains(s.config.Events, string(kind))
}

// Send drops the event if the backlog is full.
func (s *Sender) Send(event protocol.Event) {
	queue := s.alarms
	if event.Stamp(); event.Kind == protocol.JobFinished {
		queue = s.jobs
	}
	select {
	case queue <- event:
	default:
		s.fail(errors.New("too many events wait for the receiver"))
	}
}

// Problem says why an event was lost, unless one has been delivered since.
func (s *Sender) Problem() string {
	if problem := s.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

func (s *Sender) fail(cause error) {
	if problem := cause.Error(); problem != s.Problem() {
		s.problem.Store(&problem)
		s.log.Warn("the webhook has lost an event", "error", cause)
	}
}

// Run returns when ctx ends.
func (s *Sender) Run(ctx context.Context) {
	for s != nil && ctx.Err() == nil {
		jobs := s.jobs
		if len(s.alarms) > 0 {
			jobs = nil
		}
		select {
		case event := <-s.alarms:
			s.deliver(ctx, event)
		case event := <-jobs:
			s.deliver(ctx, event)
		case <-ctx.Done():
		}
	}
}

func (s *Sender) deliver(ctx context.Context, event protocol.Event) {
	for try, pause := 1, time.Second/2; ; try, pause = try+1, 4*pause {
		switch passing, err := s.post(ctx, event); {
		case err == nil:
			s.problem.Store(nil)
			return
		case ctx.Err() != nil:
			return
		case !passing || try == mostTries:
			s.fail(err)
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// post leaves the URL out of its errors. passing says that another try may do better.
func (s *Sender) post(ctx context.Context, event protocol.Event) (passing bool, err error) {
	body, err := json.Marshal(event)
	if err != nil {
		return false, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.config.URL, bytes.NewReader(body))
	if err != nil {
		return false, errors.New("its URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return true, errors.Unwrap(err)
	}
	defer response.Body.Close()
	if code := response.StatusCode; code/100 != 2 {
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests, fmt.Errorf("the receiver answered %d %s", code, http.StatusText(code))
	}
	return false, nil
}
