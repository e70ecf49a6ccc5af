package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// prepareDecoding is done while the coordinator works, because the first use of a type is slow in encoding/json.
var prepareDecoding = sync.OnceFunc(func() { _, _ = json.Marshal(protocol.Update{}) })

// Acquire waits in the queue until the request is granted, and calls waiting,
// if it is not nil, when its place or blockers change. It keeps its place while
// the coordinator restarts. If ctx ends first, the request is withdrawn.
func (c *Client) Acquire(ctx context.Context, request protocol.Acquire, waiting func(protocol.Waiting)) (protocol.Grant, error) {
	if request.ID == "" {
		request.ID = protocol.NewHoldID()
	}
	if err := request.Validate(); err != nil {
		return protocol.Grant{}, err
	}
	if request.Cardless || request.Demanding() || request.Consent != (lease.Consent{}) {
		if err := c.connectForWant(ctx, request.Want); err != nil {
			return protocol.Grant{}, err
		}
	}
	go prepareDecoding()
	attempts := ctx
	var deadline time.Time
	if request.Wait != nil {
		var cancel context.CancelFunc
		deadline = time.Now().Add(*request.Wait)
		attempts, cancel = c.whileAnswering(ctx, *request.Wait+callTimeout-probeTimeout)
		defer cancel()
	}

	began := time.Now()
	queued, told, sent := false, false, false
	// After a crash, those further back leave it to the front of the queue to start the next coordinator.
	var startFrom time.Time
	var deference time.Duration
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		if request.Wait != nil {
			request.Wait = new(max(0, time.Until(deadline)))
		}
		grant, err := c.await(attempts, &request, time.Now().After(startFrom), func(w protocol.Waiting) {
			queued, told, pause = true, false, 10*time.Millisecond
			deference = min(time.Duration(max(0, w.Position-1))*200*time.Millisecond, 2*time.Second)
			if waiting != nil {
				waiting(w)
			}
		})
		if deference > 0 {
			startFrom, deference = time.Now().Add(deference), 0
		}
		sent = sent || queued || cutOff(err)
		expired := request.Wait != nil && time.Now().After(deadline)
		switch {
		case err == nil:
			return grant, nil
		case ctx.Err() != nil:
			doubt, failure := c.abandon(ctx, request, sent)
			if doubt != "" {
				c.options.Notice(doubt)
			}
			return protocol.Grant{}, errors.Join(context.Cause(ctx), failure)
		case !protocol.HasCode(err, protocol.Unavailable):
			return protocol.Grant{}, err
		case queued && expired, !queued && (time.Since(began) > callTimeout || !cutOff(err) && !noCoordinator(err)):
			if doubt, _ := c.abandon(ctx, request, sent); doubt != "" {
				err = protocol.AsError(err, protocol.Unavailable).With(doubt)
			}
			return protocol.Grant{}, err
		case queued && !told && pause > 300*time.Millisecond && time.Since(startFrom) > time.Second:
			told = true
			c.options.Notice(err.Error() + "; still waiting, in the same place")
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (c *Client) await(ctx context.Context, request *protocol.Acquire, mayStart bool, waiting func(protocol.Waiting)) (protocol.Grant, error) {
	if err := c.connect(ctx, mayStart && !c.options.NoAutostart); err != nil {
		return protocol.Grant{}, err
	}
	body, err := c.post(ctx, protocol.RouteAcquire, c.understood(*request))
	if err != nil {
		return protocol.Grant{}, err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var update protocol.Update
		switch err := decoder.Decode(&update); {
		case err != nil:
			return protocol.Grant{}, c.lost(err)
		case update.Error != nil:
			return protocol.Grant{}, update.Error
		case update.Grant != nil:
			_, _ = io.Copy(io.Discard, body) // keeps the connection for the release
			return *update.Grant, nil
		case update.Waiting != nil:
			waiting(*update.Waiting)
		}
	}
}

// abandon withdraws a request whose outcome is unknown. With no coordinator, the next one drops a request whose waiter is gone.
// It keeps a reservation that the last one was about to announce, for it cannot know that nobody heard. doubt is the remedy for that.
func (c *Client) abandon(ctx context.Context, request protocol.Acquire, sent bool) (doubt string, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	if err := c.Withdraw(ctx, request.ID); !errors.Is(err, errLost) {
		return "", err
	}
	if sent && request.Kind == lease.Reservation && !request.Self {
		doubt = "if it was granted just as the coordinator went, give it back once one runs:  dibs release " + string(request.ID)
	}
	return doubt, nil
}

// Withdraw gives back the caller's own request or hold, and succeeds if it is
// already gone. A run is given back only once it is over. It starts no coordinator.
func (c *Client) Withdraw(ctx context.Context, id lease.HoldID) error {
	if err := c.connect(ctx, false); err != nil {
		return err
	}
	return c.exchange(ctx, protocol.RouteWithdraw, &protocol.Withdraw{ID: id}, &protocol.Envelope{})
}

// Follow reports news of a hold until the hold or ctx ends. It waits out a
// missing coordinator, which ends no hold, and starts none.
func (c *Client) Follow(ctx context.Context, id lease.HoldID, report func(protocol.News)) {
	c.FollowFrom(ctx, id, nil, report)
}

// FollowFrom is Follow for a run that is nested in the hold, unless inner is nil. That run also hears when another has its cards, if the coordinator can tell.
func (c *Client) FollowFrom(ctx context.Context, id lease.HoldID, inner *protocol.Inner, report func(protocol.News)) {
	for !c.follow(ctx, protocol.Follow{Hold: id, Inner: inner}, report) {
		select {
		case <-time.After(time.Second):
			c.probed.Store(false) // the next coordinator may be of another release
		case <-ctx.Done():
			return
		}
	}
}

func (c *Client) follow(ctx context.Context, request protocol.Follow, report func(protocol.News)) (ended bool) {
	if c.connect(ctx, false) != nil {
		return false
	}
	if !c.answer.Load().Features.Has(protocol.InnerRuns) {
		request.Inner = nil
	}
	body, err := c.post(ctx, protocol.RouteFollow, &request)
	if err != nil {
		return false
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var news protocol.News
		if decoder.Decode(&news) != nil || news.Error != nil {
			return false
		}
		if report(news); news.Ended {
			return true
		}
	}
}

// whileAnswering ends a context once its time is up and the coordinator has stopped answering.
// One that answers keeps the time itself, and may be waiting for a slow GPU tool.
func (c *Client) whileAnswering(ctx context.Context, span time.Duration) (context.Context, context.CancelFunc) {
	const longestProbe = 5 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, span+longestProbe)
	ctx, giveUp := context.WithCancelCause(ctx)
	timer := time.AfterFunc(span, func() {
		for c.probe(ctx) == nil {
			time.Sleep(time.Second)
		}
		giveUp(context.DeadlineExceeded)
	})
	return ctx, func() {
		timer.Stop()
		giveUp(nil)
		cancel()
	}
}
