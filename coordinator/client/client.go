// Package client talks to this box's coordinator, and starts one if there is none.
//
// Most programs need only New and Client.Hold. Errors from the coordinator are
// of type *protocol.Error.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Options configure a Client. The zero value suits most programs.
type Options struct {
	// Home is the box's DIBS_HOME. It defaults to that variable.
	Home string
	// Program is the dibs binary that starts a coordinator. It defaults to dibs on the PATH.
	Program string
	// NoAutostart makes a missing coordinator an error.
	NoAutostart bool
	// Notice receives what a user should hear on the way, such as why the last coordinator exited.
	Notice func(message string)
}

// Client is safe for concurrent use.
type Client struct {
	options Options
	// confiding talks only to a coordinator that may be told secrets.
	http, confiding *http.Client
	// probed is true while the coordinator that answers is the one that passed the probe.
	probed atomic.Bool
	// answer is that one's.
	answer atomic.Pointer[protocol.Probe]
}

// New returns a client. It connects when it is first used.
func New(options Options) *Client {
	options.Home = cmp.Or(options.Home, os.Getenv("DIBS_HOME"))
	options.Program = cmp.Or(options.Program, "dibs")
	if options.Notice == nil {
		options.Notice = func(string) {}
	}
	c := &Client{options: options}
	c.http = &http.Client{Transport: &http.Transport{
		DisableCompression: true,
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return c.endpoint().Dial(ctx) },
	}}
	c.confiding = &http.Client{Transport: &http.Transport{DisableCompression: true, DisableKeepAlives: true, DialContext: c.dialTrusted}}
	return c
}

// endpoint is looked for each time, because a service may take over while a client waits.
func (c *Client) endpoint() protocol.Endpoint { return protocol.Locate(c.options.Home) }

// Close closes idle connections. It releases nothing.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Connect probes the coordinator, first starting one if that is needed and allowed. Every other call does so by itself.
func (c *Client) Connect(ctx context.Context) error { return c.connect(ctx, !c.options.NoAutostart) }

// Probe asks the coordinator to describe itself. One that was not restarted after an upgrade has fewer features than protocol.Supported.
func (c *Client) Probe(ctx context.Context) (protocol.Probe, error) {
	c.probed.Store(false)
	if err := c.Connect(ctx); err != nil {
		return protocol.Probe{}, err
	}
	return *c.answer.Load(), nil
}

// Status describes every card, holder and waiter.
func (c *Client) Status(ctx context.Context) (status protocol.Status, err error) {
	err = c.call(ctx, protocol.RouteStatus, &protocol.Envelope{}, &status)
	return status, err
}

// ShortStatus is Status with no more than so many requests under each box, which is quick however long the queue is.
// A coordinator that lacks the feature lists them all.
func (c *Client) ShortStatus(ctx context.Context, queue int) (status protocol.Status, err error) {
	if err := c.Connect(ctx); err != nil {
		return status, err
	}
	if !c.answer.Load().Features.Has(protocol.ShortStatus) {
		return c.Status(ctx)
	}
	err = c.call(ctx, protocol.RouteStatus, &protocol.StatusQuery{Queue: queue}, &status)
	// An older coordinator may have taken the place of the one that was probed.
	if protocol.HasCode(err, protocol.InvalidRequest) && queue > 0 {
		return c.Status(ctx)
	}
	return status, err
}

// Check says whether a card could be used now. It takes nothing.
func (c *Client) Check(ctx context.Context, check protocol.Check) (checked protocol.Checked, err error) {
	if err = c.connectFor(ctx, protocol.Demands, check.Extended()); err == nil {
		err = c.call(ctx, protocol.RouteCheck, &check, &checked)
	}
	return checked, err
}

// History lists holds that have ended.
func (c *Client) History(ctx context.Context, query protocol.HistoryQuery) (history protocol.History, err error) {
	err = c.call(ctx, protocol.RouteHistory, &query, &history)
	return history, err
}

// Watch reports the status whenever it changes, until ctx ends, report fails, or the connection is lost. It always returns an error.
func (c *Client) Watch(ctx context.Context, watch protocol.Watch, report func(protocol.Frame) error) error {
	if err := c.Connect(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A frozen coordinator would otherwise leave the last frame standing.
	silence := time.AfterFunc(2*probeTimeout, func() { cancel(errSilent) })
	defer silence.Stop()
	body, err := c.post(ctx, protocol.RouteWatch, &watch)
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); err == nil; silence.Reset(2 * probeTimeout) {
		var frame protocol.Frame
		if err := decoder.Decode(&frame); err != nil {
			return c.lost(cmp.Or(context.Cause(ctx), err))
		} else if silence.Stop(); frame.Error != nil {
			return frame.Error
		}
		err = report(frame)
	}
	return err
}

var errSilent = errors.New("it has stopped answering")

// Usage sums up GPU time and waits.
func (c *Client) Usage(ctx context.Context, query protocol.UsageQuery) (usage protocol.Usage, err error) {
	if err = c.connectFor(ctx, protocol.Periods, !query.Until.IsZero()); err == nil {
		err = c.call(ctx, protocol.RouteUsage, &query, &usage)
	}
	return usage, err
}

// Timeline says who has had which card.
func (c *Client) Timeline(ctx context.Context, query protocol.TimelineQuery) (timeline protocol.Timeline, err error) {
	if err = c.connectFor(ctx, protocol.Periods, !query.Until.IsZero()); err == nil {
		err = c.call(ctx, protocol.RouteTimeline, &query, &timeline)
	}
	return timeline, err
}

// Doctor has the coordinator examine its box.
func (c *Client) Doctor(ctx context.Context, doctor protocol.Doctor) (diagnosis protocol.Diagnosis, err error) {
	err = c.call(ctx, protocol.RouteDoctor, &doctor, &diagnosis)
	return diagnosis, err
}

// Release ends a hold, or a lane's reservations.
func (c *Client) Release(ctx context.Context, release protocol.Release) (changed protocol.Changed, err error) {
	err = c.call(ctx, protocol.RouteRelease, &release, &changed)
	return changed, err
}

// Extend moves a reservation's deadline later.
func (c *Client) Extend(ctx context.Context, extend protocol.Extend) (changed protocol.Changed, err error) {
	err = c.call(ctx, protocol.RouteExtend, &extend, &changed)
	return changed, err
}

// Stop ends the coordinator, whatever its protocol version, and returns once it
// has let go of its store. Holds stay. Stop returns false if none was running.
func (c *Client) Stop(ctx context.Context) (stopped bool, err error) {
	body, err := c.post(ctx, protocol.RouteStop, &protocol.Envelope{})
	if noCoordinator(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer body.Close()
	// The coordinator ends this reply last of all. Whether it does so cleanly does not matter.
	_, _ = io.Copy(io.Discard, body)
	c.probed.Store(false)
	return true, ctx.Err()
}
