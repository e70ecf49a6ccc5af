package coordinator

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	// While anybody watches, the lab's cards are probed so often. A frame believes a probe for as long as frameTrust.
	surveyEvery = 2 * time.Second
	frameTrust  = 10 * time.Second

	quickestFrames, slowestFrames = 100 * time.Millisecond, 700 * time.Millisecond
)

// sendFrames never waits for a probe, so a hung tool on one box does not freeze the picture.
func (d *daemon) sendFrames(ctx context.Context, _ peer.Peer, w *protocol.Watch, send func(protocol.Message)) error {
	if w.Queue < 0 {
		return protocol.Errorf(protocol.InvalidRequest, "the number of requests to list must not be negative")
	}
	everyBox := func(lease.BoxID) bool { return true }
	if err := d.survey(ctx, forReport, everyBox, func(map[lease.BoxID]int64) error { d.surveyed = time.Now(); return nil }); err != nil {
		return err
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	var sent, probed time.Time
	for revision := int64(-1); ; {
		var frame *protocol.Frame
		var cost time.Duration
		err := d.inTurn(ctx, func() error {
			began := time.Now()
			if began.Sub(d.surveyed) > surveyEvery {
				d.surveyed = began
				d.cards.request()
				asking.Go(func() { _, _ = d.askAbroad(ctx, forReport, everyBox) })
			}
			if d.state.Revision != revision || d.cards.taken != probed || began.Sub(sent) > slowestFrames {
				d.settle()
				revision, probed, sent = d.state.Revision, d.cards.taken, began
				frame = &protocol.Frame{Status: d.describeLab(d.trustingPlan(), nil, w.Queue), Revision: revision}
			}
			cost = time.Since(began)
			return nil
		})
		if err != nil {
			return err
		}
		if frame != nil {
			frame.Status.Stamp()
			send(frame)
		}
		// A watcher gets at most a tenth of the turn.
		select {
		case <-time.After(max(quickestFrames, 9*cost)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// trustingPlan is only for show. It keeps an idle card from turning undecidable between two probes.
func (d *daemon) trustingPlan() lease.Plan {
	now := time.Now()
	aged := func(s lease.Slot) bool {
		return now.Sub(s.Reading.Taken) > lease.ProbeLife/2 && now.Sub(s.Reading.Taken) < frameTrust+s.Reading.Lag
	}
	if !slices.ContainsFunc(d.cards.slots, func(s lease.Slot) bool { return s.Card.Vendor != lease.Unprobed && aged(s) }) {
		return d.plan
	}
	s := d.snapshot(nil, true)
	s.Slots = slices.Clone(s.Slots)
	for i := range s.Slots {
		if aged(s.Slots[i]) {
			s.Slots[i].Reading.Taken = now
		}
	}
	if plan := lease.Schedule(s, now); len(plan.Grants) == 0 {
		return plan
	}
	return d.plan
}
