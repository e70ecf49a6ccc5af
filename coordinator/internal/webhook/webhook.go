// Package webhook posts events to a URL, without ever making its caller wait.
package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

const (
	// backlog is how many events of each urgency may wait for a slow receiver.
	backlog   = 1000
	patience  = 10 * time.Second
	mostTries = 4
	// longestPause is the most that a receiver can ask to be left alone for.
	longestPause = 10 * time.Minute
)

// Sender sends one event at a time. A nil one wants none.
type Sender struct {
	config config.Webhook
	log    *slog.Logger
	client *http.Client
	// alarms go before jobs, so that a night's sweep cannot crowd out a conflict.
	alarms, jobs chan protocol.Event
	problem      atomic.Pointer[string]
	// notBefore is when the receiver has said to come back. Only Run uses it.
	notBefore time.Time
}

// New returns nil if no webhook is configured.
func New(c config.Webhook, log *slog.Logger) *Sender {
	if c.URL == "" {
		return nil
	}
	if c.Format == config.AnyWebhook || c.Format == "" {
		c.Format = formatOf(c.URL)
	}
	// Not http.ProxyFromEnvironment, which dibs turns off for etcd's sake.
	proxy := httpproxy.FromEnvironment().ProxyFunc()
	transport := &http.Transport{Proxy: func(r *http.Request) (*url.URL, error) { return proxy(r.URL) }, IdleConnTimeout: time.Minute}
	// A redirect would turn the POST into a GET, and look like success.
	client := &http.Client{Transport: transport, Timeout: patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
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
	for try, pause := 1, time.Duration(0); ; try, pause = try+1, max(4*pause, time.Second/2) {
		select {
		case <-time.After(max(pause, time.Until(s.notBefore))):
		case <-ctx.Done():
		}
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
	}
}

// retryAfter reads that header, which has seconds or a date. It is not positive if there is none.
func retryAfter(response *http.Response) time.Duration {
	header := response.Header.Get("Retry-After")
	if date, err := http.ParseTime(header); err == nil {
		return min(time.Until(date), longestPause)
	}
	// Discord's seconds can have a fraction.
	seconds, _ := strconv.ParseFloat(header, 64)
	return time.Duration(min(seconds, longestPause.Seconds()) * float64(time.Second))
}

// post leaves the URL out of its errors. passing says that another try may do better.
func (s *Sender) post(ctx context.Context, event protocol.Event) (passing bool, err error) {
	body, contentType, err := encode(s.config.Format, event)
	if err != nil {
		return false, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.config.URL, bytes.NewReader(body))
	if err != nil {
		return false, errors.New("its URL cannot be used")
	}
	request.Header.Set("Content-Type", contentType)
	response, err := s.client.Do(request)
	if err != nil {
		return true, errors.Unwrap(err)
	}
	defer response.Body.Close()
	if code := response.StatusCode; code/100 != 2 {
		s.notBefore = time.Now().Add(retryAfter(response))
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests, fmt.Errorf("the receiver answered %d %s", code, http.StatusText(code))
	}
	return false, nil
}
