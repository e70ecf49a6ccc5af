package holds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Extend moves the deadline of a reservation, or of all those of a lane.
func (m *Manager) Extend(ctx context.Context, who peer.Peer, e *protocol.Extend) (*protocol.Changed, error) {
	if err := e.Validate(); err != nil {
		return nil, err
	}
	if err := m.box.CatchUp(ctx); err != nil {
		return nil, err
	}
	changed := &protocol.Changed{}
	// The pass before it ends a reservation that is due to end.
	return changed, m.box.Apply(ctx, func(*state.Tx) error { return nil }, func(tx *state.Tx) error {
		ids, err := m.choose(tx, who, e.Hold, e.Lane)
		if err != nil {
			return err
		}
		for _, id := range ids {
			h := tx.Claims[id]
			if !h.Timed() {
				continue
			}
			if !who.Manages(h.Request, tx.Self) {
				return protocol.Errorf(protocol.NotAllowed, "%s belongs to lane %s (%s), and only they or root may extend it", id, h.Lane, h.User.Name)
			}
			if err := who.CheckLane(h.Request, tx.Self, "extend"); err != nil {
				return err
			}
			if h, err = m.prolong(tx, id, e.For); err != nil {
				return err
			}
			m.box.Log.Info("extended", "hold", id, "lane", h.Lane, "deadline", h.Deadline, "by", who.User.Name, "by_lane", who.Caller.Lane, "reason", who.Caller.Reason)
			if !who.Owns(h.Request, tx.Self) {
				tx.Notify(h.Request, who.Actor().Did(fmt.Sprintf("extended your reservation %s by %s", id, lease.Span(e.For))))
			}
			changed.Holds = append(changed.Holds, describe.Holder(m.Held(tx.View, h)))
		}
		switch {
		case len(changed.Holds) > 0:
			return nil
		case e.Hold != "":
			return protocol.Errorf(protocol.InvalidRequest, "%s has no deadline to extend: only a reservation made with --for has one", ids[0])
		default:
			return protocol.Errorf(protocol.NotFound, "lane %s has no timed reservation", who.Lane(e.Lane)).With("to make one:  dibs reserve --for 2h")
		}
	})
}

// prolong starts from the stored deadline each time, for another box may move it or end the hold meanwhile.
func (m *Manager) prolong(tx *state.Tx, id lease.HoldID, by time.Duration) (h lease.Hold, err error) {
	err = tx.WriteOr(func(c *store.Change) (err error) {
		var held bool
		h, held = tx.Claims[id]
		if !held {
			return protocol.Errorf(protocol.NotFound, "%s has just ended", id).With("to make another:  dibs reserve --for 2h")
		}
		if h.Deadline, err = extended(h.Deadline, by); err != nil {
			return err
		}
		if err := tx.CheckLonger(h, h.Deadline); err != nil {
			return err
		}
		// Its owner has shown that it is in use.
		h.Eviction, h.Imposed.Lapse = lease.Eviction{}, 0
		if w := m.watches[id]; w != nil {
			w.timing = timing{extended: time.Now()}
		}
		c.Amend(h)
		return m.Record(tx, h)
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

// ReportCheck adds to the hold that the caller is in the tree of or, failing that, names as theirs.
func (m *Manager) ReportCheck(ctx context.Context, who peer.Peer, r *protocol.ReportCheck) (*protocol.Changed, error) {
	if err := r.Validate(); err != nil {
		return nil, err
	}
	if err := m.box.CatchUp(ctx); err != nil {
		return nil, err
	}
	lineage := m.box.Host.Lineage(who.PID)
	changed := &protocol.Changed{}
	return changed, m.box.Do(ctx, func(tx *state.Tx) error {
		return tx.WriteOr(func(c *store.Change) error {
			kept := slices.DeleteFunc(tx.OwnHolds(), func(h lease.Hold) bool { return !h.Kind.Kept() })
			h, inside := host.Enclosing(tx.Host, lineage, kept)
			if i := slices.IndexFunc(kept, func(h lease.Hold) bool { return h.ID == r.Within && h.User.ID == who.User.ID }); !inside && i >= 0 {
				h, inside = kept[i], true
			}
			switch {
			case !inside:
				return protocol.Errorf(protocol.InvalidRequest, "this command is in no job or run that holds a card, so there is nothing to add the check to").
					With("call it from a command that dibs submit or dibs run has started")
			case len(h.Checks) >= protocol.MostChecks:
				return protocol.Errorf(protocol.InvalidRequest, "%s has %d checks, which is the limit", h.ID, len(h.Checks))
			}
			h.Checks = append(slices.Clip(h.Checks), r.Check)
			changed.Holds = []protocol.Holder{describe.Holder(m.Held(tx.View, h))}
			c.Amend(h)
			return nil
		})
	})
}

// Amend brings a deadline forward when its tether has ended, and saves a hold's activity now and then, for other boxes and the next coordinator.
func (m *Manager) Amend(tx *state.Tx, c *store.Change) {
	const saveEvery = time.Minute
	for id := range m.watches {
		if !m.Untethered(tx.View, id) {
			continue
		}
		if h, held := tx.Claims[id]; held && !h.Overdue(time.Now()) {
			h.Deadline = time.Now().UTC()
			c.Amend(h)
			return
		}
	}
	if m.retractIdleness(tx, c) || m.keepTimes(tx, c) {
		return
	}
	for id, a := range m.activities {
		h, held := tx.Claims[id]
		due := a.Watched-h.Activity.Watched > saveEvery*time.Duration(len(h.Cards)) || a.Strangers > h.Activity.Strangers
		if !held || !due || !c.Roomy() {
			continue
		}
		c.Amend(m.WithActivity(tx.View, h))
		// A run has been told as a follower.
		if told := len(h.Strangers); told < len(a.strangers) && h.Kind != lease.Run {
			tx.Post(c, h.Request, h.Disturbance(a.strangers[told]))
		}
	}
}
