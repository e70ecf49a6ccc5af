package report

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	// While anybody watches, the lab's cards are probed so often. A frame believes a probe for as long as frameTrust.
	surveyEvery = 2 * time.Second
	frameTrust  = 10 * time.Second

	quickestFrames, slowestFrames = 100 * time.Millisecond, 700 * time.Millisecond
)

// Watch streams the status whenever it changes. It waits for no probe but the first, so a hung tool on one box does not freeze the picture.
func (r *Reporter) Watch(ctx context.Context, _ peer.Peer, w *protocol.Watch, send func(protocol.Message)) error {
	if w.Queue < 0 {
		return protocol.Errorf(protocol.InvalidRequest, "the number of requests to list must not be negative")
	}
	err := r.Survey(ctx, cards.ForReport, everyBox, func(*state.View, cards.Asks) error {
		r.surveyed = time.Now()
		return nil
	})
	var asking sync.WaitGroup
	defer asking.Wait()
	var sent, probed time.Time
	for revision := int64(-1); err == nil; {
		began, changed := time.Now(), false
		err = r.box.Read(ctx, func(v *state.View) error {
			if time.Since(r.surveyed) > surveyEvery {
				r.surveyed = time.Now()
				r.engine.Cards.Request(v)
				asking.Go(func() { _, _ = r.engine.Cards.Ask(ctx, cards.ForReport, everyBox) }) // a frame shows what has not answered
			}
			began = time.Now()
			changed = v.Revision != revision || r.engine.Cards.Inventory(v).Taken != probed || time.Since(sent) > slowestFrames
			return nil
		})
		var frame *protocol.Frame
		if changed {
			err = r.box.Observe(ctx, func(v *state.View) error {
				revision, probed, sent = v.Revision, r.engine.Cards.Inventory(v).Taken, began
				frame = &protocol.Frame{Status: r.describeLab(v, r.trustingPlan(v), nil, w.Queue), Revision: revision}
				return nil
			})
		}
		// A watcher has the lock for at most a tenth of the time, and is never left waiting for long after a slow store.
		pause := min(max(quickestFrames, 9*time.Since(began)), longestPause)
		if frame != nil {
			frame.Status.Stamp()
			send(frame)
		}
		if err == nil {
			state.Sleep(ctx, pause)
			err = context.Cause(ctx)
		}
	}
	return err
}

const longestPause = 3 * time.Second

// trustingPlan is only for show. It keeps an idle card from turning undecidable between two probes.
func (r *Reporter) trustingPlan(v *state.View) lease.Plan {
	now := time.Now()
	aged := func(s lease.Slot) bool {
		return now.Sub(s.Reading.Taken) > lease.ProbeLife/2 && now.Sub(s.Reading.Taken) < frameTrust+s.Reading.Lag
	}
	if !slices.ContainsFunc(r.engine.Cards.Inventory(v).Slots, func(s lease.Slot) bool { return s.Card.Vendor != lease.Unprobed && aged(s) }) {
		return v.Plan
	}
	s := r.engine.Snapshot(v, nil)
	s.Slots = slices.Clone(s.Slots)
	for i := range s.Slots {
		if aged(s.Slots[i]) {
			s.Slots[i].Reading.Taken = now
		}
	}
	if plan := lease.Schedule(s, now); len(plan.Grants) == 0 {
		return plan
	}
	return v.Plan
}
