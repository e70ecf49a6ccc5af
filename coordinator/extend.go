package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func (d *daemon) extend(ctx context.Context, who peer.Peer, e *protocol.Extend) (*protocol.Changed, error) {
	if err := e.Validate(); err != nil {
		return nil, err
	}
	if err := d.catchUp(ctx); err != nil {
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
			if !h.BelongsTo(who.User, d.id) && !who.Admin {
				return protocol.Errorf(protocol.NotAllowed, "%s belongs to lane %s (%s), and only they or root may extend it", id, h.Lane, h.User.Name)
			}
			if h, err = d.prolong(id, e.For); err != nil {
				return err
			}
			d.log.Info("extended", "hold", id, "lane", h.Lane, "deadline", h.Deadline)
			changed.Holds = append(changed.Holds, holderOf(d.held(h)))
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

// prolong starts from the stored deadline each time, for another box may move it or end the hold meanwhile.
func (d *daemon) prolong(id lease.HoldID, by time.Duration) (h lease.Hold, err error) {
	err = d.writeOr(func(c *store.Change) (err error) {
		var held bool
		if h, held = d.state.Claims[id]; !held {
			return protocol.Errorf(protocol.NotFound, "%s has just ended", id).With("to make another:  dibs reserve --for 2h")
		}
		if h.Deadline, err = extended(h.Deadline, by); err != nil {
			return err
		}
		c.Amend(h)
		return d.record(h)
	})
	if errors.Is(err, store.ErrUnreachable) {
		err = protocol.Errorf(protocol.Unavailable, "the store was lost during the extension of %s, which may yet take effect: %w", id, err).With("to see its deadline:  dibs status")
	}
	return h, err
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
