package engine

import (
	"cmp"
	"strconv"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// turns is what fair turns need to remember between passes.
type turns struct {
	// ledger is nil while no box of the lab has fair turns. It has every hold's time up to accrued.
	ledger          *lease.Ledger
	accrued, pruned time.Time
	// epoch and window are what the ledger was read for.
	epoch  string
	window time.Duration
	head   lease.HoldID
}

// PolicyOf may ask a directory service for a user's name, and so must not have the lock.
func PolicyOf(c config.Sharing, times config.Times) (p lease.Policy) {
	p.Times = lease.Times{
		Default: timeLimits(times.Default), Max: timeLimits(times.Max), Idle: timeLimits(times.Idle), SaveTime: times.Grace, MinRuntime: times.MinRuntime, Lapse: times.Lapse,
	}
	if c.Fair {
		p.Window = c.Window
	}
	for _, l := range c.Users {
		l.Name = userName(l.Name)
		p.Users = append(p.Users, lease.Limit(l))
	}
	for _, l := range c.Lanes {
		p.Lanes = append(p.Lanes, lease.Limit(l))
	}
	return p
}

// userName takes a number too.
func userName(name string) string {
	if _, err := strconv.Atoi(name); err == nil {
		return peer.Named(lease.UserID(name)).Name
	}
	return name
}

func timeLimits(configured []config.TimeLimit) (limits lease.TimeLimits) {
	for _, l := range configured {
		l.User = userName(l.User)
		limits = append(limits, lease.TimeLimit(l))
	}
	return limits
}

// govern adds a box's policy to its snapshot, and what that needs.
func (e *Engine) govern(v *state.View, s *lease.Snapshot, box lease.BoxID, ending *lease.Ending) {
	s.Policy, s.Bookings = v.PolicyAt(box), v.Bookings(box)
	if !s.Policy.Fair() && !s.Policy.Limited() {
		return
	}
	s.Ledger = e.turns.ledger
	if box == v.Self {
		s.Head = e.turns.head
	}
	for id, h := range v.Claims {
		if h.Granter() != box && (ending == nil || ending.Hold.ID != id) {
			s.Elsewhere = append(s.Elsewhere, h)
		}
	}
}

// openLedger reads the history once for each store. From then on the ledger follows the claims.
func (e *Engine) openLedger(tx *state.Tx) error {
	window := e.box.Policy.Window
	for id, box := range tx.Boxes {
		if id != tx.Self {
			window = cmp.Or(e.box.Policy.Window, max(window, box.Policy.Window))
		}
	}
	if window == 0 {
		e.turns = turns{}
		return nil
	} else if window == e.turns.window && tx.Store().Epoch() == e.turns.epoch {
		return nil
	}
	now := time.Now()
	tenures, err := tx.Store().Tenures(e.box.Life, now.Add(-window))
	if err != nil {
		return tx.Checked(err)
	}
	e.turns = turns{ledger: lease.NewLedger(window), accrued: now.Add(-window), pruned: now, epoch: tx.Store().Epoch(), window: window}
	e.accrue(tx, tenures)
	return nil
}

// accrue charges the time since its last call to those who hold cards now, and to any that have ended.
func (e *Engine) accrue(tx *state.Tx, ended []lease.Tenure) {
	t, now := &e.turns, time.Now()
	if t.ledger == nil {
		return
	}
	for stint := range lease.Stints(append(ended, e.Tenures(tx.View, now)...), t.accrued, now) {
		t.ledger.Charge(stint)
	}
	t.accrued = now
	if now.Sub(t.pruned) > t.window {
		t.ledger.Prune(now)
		t.pruned = now
	}
}

// Fair reports whether any box of the lab has fair turns.
func (e *Engine) Fair(*state.View) bool { return e.turns.ledger != nil }

// Tenures lists those of the holds that have not ended.
func (e *Engine) Tenures(v *state.View, now time.Time) (tenures []lease.Tenure) {
	for _, h := range v.Claims {
		if !h.StandIn {
			tenures = append(tenures, e.Holds.WithActivity(v, h).Tenure(now))
		}
	}
	return tenures
}
