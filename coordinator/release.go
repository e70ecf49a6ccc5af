package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// withdraw takes back the caller's own request or hold. It is a release that finds nothing to complain of if there is none.
func (d *daemon) withdraw(ctx context.Context, who peer.Peer, w *protocol.Withdraw) (*protocol.Envelope, error) {
	_, err := d.end(ctx, who, w.ID, &protocol.Release{})
	return &protocol.Envelope{}, err
}

func (d *daemon) release(ctx context.Context, who peer.Peer, r *protocol.Release) (*protocol.Changed, error) {
	if err := r.Validate(); err != nil {
		return nil, err
	}
	var ids []lease.HoldID
	err := d.inTurn(ctx, func() (err error) {
		ids, err = d.choose(who, r.Hold, r.Lane)
		return err
	})
	changed := &protocol.Changed{Holds: []protocol.Holder{}}
	for i := 0; i < len(ids) && err == nil; i++ {
		var ended []protocol.Holder
		ended, err = d.end(ctx, who, ids[i], r)
		changed.Holds = append(changed.Holds, ended...)
	}
	return changed, err
}

// choose finds the hold or request whose id begins with prefix or, with no prefix, the caller's reservations in a lane.
func (d *daemon) choose(who peer.Peer, prefix, lane string) ([]lease.HoldID, error) {
	const shortestPrefix = 4
	var ids []lease.HoldID
	if prefix == "" {
		for id, h := range d.state.Claims {
			if h.Kind == lease.Reservation && h.User.ID == who.User.ID && h.Lane == laneOf(who, lane) {
				ids = append(ids, id)
			}
		}
		slices.Sort(ids)
		return ids, nil
	}
	const remedy = "to see the holds:  dibs status"
	if prefix = strings.ToLower(strings.TrimSpace(prefix)); len(prefix) < shortestPrefix {
		return nil, protocol.Errorf(protocol.InvalidRequest, "%q names no hold: give at least the first %d digits of its id", prefix, shortestPrefix).With(remedy)
	}
	d.readLocks()
	ids = slices.Collect(maps.Keys(d.state.Requests))
	for _, h := range d.holders() {
		ids = append(ids, h.ID)
	}
	switch ids = slices.DeleteFunc(ids, func(id lease.HoldID) bool { return !strings.HasPrefix(string(id), prefix) }); len(ids) {
	case 0:
		return nil, protocol.Errorf(protocol.NotFound, "there is no hold %q; it may have ended or, if it was a legacy line, been rewritten", prefix).With(remedy)
	case 1:
		return ids, nil
	default:
		return nil, protocol.Errorf(protocol.InvalidRequest, "%q could be any of %s: give more digits", prefix, ids)
	}
}

// end judges a holder afresh, and ends its hold if the caller may. It returns what it ended.
func (d *daemon) end(ctx context.Context, who peer.Peer, id lease.HoldID, r *protocol.Release) (ended []protocol.Holder, err error) {
	var w *watch
	var h lease.Hold
	err = d.inTurn(ctx, func() (err error) {
		for _, l := range d.locks {
			if l.held != nil && l.held.ID == id {
				ended, err = d.releaseLine(who, l, r)
				return err
			}
		}
		if request, queued := d.state.Requests[id]; queued {
			if err := authorize(who, request, r.Force); err != nil {
				return err
			}
			defer d.settle()
			ended = append(ended, holderOf(lease.Held{Hold: lease.Hold{Request: request, Granted: request.Since}}))
			return d.refuse(id, protocol.Errorf(protocol.Failed, "%s took this request out of the queue", who.User.Name))
		}
		var held bool
		if h, held = d.state.Claims[id]; !held {
			return nil
		}
		d.track()
		w = d.watches[id]
		return authorize(who, h.Request, r.Force)
	})
	if err != nil || w == nil {
		return ended, err
	}

	finding := w.examine()
	err = d.inTurn(ctx, func() error {
		h, held := d.state.Claims[id]
		if !held {
			return nil
		}
		ending, err := endingOf(who, h, finding, r)
		if err != nil {
			return err
		}
		defer d.settle()
		if _, err = d.advance(&ending); err != nil && d.live(id) {
			// The grant that rode along may be what failed.
			return d.write(func(c *store.Change) { c.End(ending) })
		}
		return nil
	})
	return []protocol.Holder{holderOf(lease.Held{Hold: h, Judgement: finding.Judgement})}, err
}

func authorize(who peer.Peer, r lease.Request, force bool) error {
	if r.User.ID == who.User.ID || who.Admin && force {
		return nil
	}
	refusal := protocol.Errorf(protocol.NotAllowed, "%s belongs to lane %s (%s), not to you", r.ID, r.Lane, r.User.Name)
	if who.Admin {
		return refusal.With("if you know that it is finished:  " + lease.ForceCommand(r.ID))
	}
	return refusal.With(fmt.Sprintf("ask %s to release it, or root:  %s", r.User.Name, lease.ForceCommand(r.ID)))
}

func endingOf(who peer.Peer, h lease.Hold, finding holder.Finding, r *protocol.Release) (lease.Ending, error) {
	e := lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Released, Judgement: finding.Judgement}
	switch {
	case r.Force:
		e.How, e.By, e.Reason = lease.Forced, who.User, r.Reason
	case finding.Verdict == lease.Dead:
		e = deathOf(h, finding)
	case h.Kind == lease.Reservation:
	case finding.Verdict == lease.Alive:
		refusal := protocol.Errorf(protocol.StillRunning, "hold %s is a run whose processes live: %s", h.ID, finding.Reason)
		if len(finding.Living) > 0 {
			refusal = refusal.With(fmt.Sprintf("to end it, which gives the card back:  kill %d", finding.Living[0].PID))
		}
		return e, refusal.With("to free the card under it:  " + lease.ForceCommand(h.ID))
	default:
		return e, protocol.Errorf(protocol.StillRunning, "hold %s is a run that may still live: %s", h.ID, finding.Reason).
			With("if you know that it is finished:  " + lease.ForceCommand(h.ID))
	}
	return e, nil
}

func (d *daemon) extend(ctx context.Context, who peer.Peer, e *protocol.Extend) (*protocol.Changed, error) {
	if err := e.Validate(); err != nil {
		return nil, err
	}
	changed := &protocol.Changed{}
	return changed, d.inTurn(ctx, func() error {
		d.settle()
		ids, err := d.choose(who, e.Hold, e.Lane)
		if err != nil {
			return err
		}
		for _, id := range ids {
			h := d.state.Claims[id]
			if !h.Timed() {
				continue
			}
			if h.User.ID != who.User.ID && !who.Admin {
				return protocol.Errorf(protocol.NotAllowed, "%s belongs to lane %s (%s), and only they or root may extend it", id, h.Lane, h.User.Name)
			}
			if h.Deadline, err = extended(h.Deadline, e.For); err != nil {
				return err
			}
			if err := d.record(h); err != nil {
				return err
			}
			if err := d.write(func(c *store.Change) { c.Amend(h) }); err != nil {
				return err
			}
			d.log.Info("extended", "hold", id, "lane", h.Lane, "deadline", h.Deadline)
			changed.Holds = append(changed.Holds, holderOf(d.state.Held(h)))
		}
		switch {
		case len(changed.Holds) > 0:
			return nil
		case e.Hold != "":
			return protocol.Errorf(protocol.InvalidRequest, "%s has no deadline to extend: only a reservation made with --for has one", ids[0])
		default:
			return protocol.Errorf(protocol.NotFound, "lane %s has no timed reservation", laneOf(who, e.Lane)).With("to make one:  dibs reserve --for 2h")
		}
	})
}

// extended counts from now if the deadline has passed.
func extended(deadline time.Time, by time.Duration) (time.Time, error) {
	left := max(0, time.Until(deadline))
	if left+by > config.LongestDuration {
		return deadline, protocol.Errorf(protocol.InvalidRequest, "a reservation can have at most 3650d left")
	}
	if left == 0 {
		deadline = time.Now().UTC()
	}
	return deadline.Add(by), nil
}
