package engine

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// plan schedules this box's cards, as they will be once ending, which may be nil, has ended.
func (e *Engine) plan(tx *state.Tx, ending *lease.Ending) lease.Plan {
	e.accrue(tx, nil)
	plan := lease.Schedule(e.Snapshot(tx.View, ending), time.Now())
	// A head whose grant is planned stays the head until that is made.
	if !slices.ContainsFunc(plan.Grants, func(h lease.Hold) bool { return h.ID == e.turns.head }) {
		e.turns.head = plan.Head
	}
	return plan
}

// planOfNoGrants is for a pass that could not finish. No waiter counts as present.
func (e *Engine) planOfNoGrants(v *state.View) lease.Plan {
	s := e.Snapshot(v, nil)
	for i := range s.Queue {
		s.Queue[i].Presence = min(s.Queue[i].Presence, lease.Returning)
	}
	return lease.Schedule(s, time.Now())
}

// Snapshot is all that the rules need to know of this box's cards. It leaves out the hold that is ending, if there is one.
func (e *Engine) Snapshot(v *state.View, ending *lease.Ending) lease.Snapshot {
	inventory := e.Cards.Inventory(v)
	holds := slices.DeleteFunc(e.Holders(v), func(h lease.Held) bool { return ending != nil && ending.Hold.ID == h.ID })
	s := lease.Snapshot{
		Slots: inventory.Slots, Partial: inventory.Partial, Drain: v.Draining(v.Self),
		Holds: slices.Concat(holds, e.Holds.Unproven(v), e.Jobs.Doubles(v)), Queue: e.queueOf(v, v.Self, ending),
	}
	if e.member.Awaited {
		s.Silence = e.strayNotice()
	} else if protocol.HasCode(v.Lost(), protocol.NotAllowed) {
		s.Silence = v.Lost().Error()
	}
	e.govern(v, &s, v.Self, ending)
	return s
}

// Holders lists whoever blocks a card of this box: the claims, and the legacy lines.
func (e *Engine) Holders(v *state.View) []lease.Held {
	return append(e.Holds.On(v, v.Self), e.Locks.Lines(v)...)
}

func (e *Engine) queueOf(v *state.View, box lease.BoxID, ending *lease.Ending) []lease.Waiter {
	requests := v.Queue(box)
	if v.Outage != nil {
		requests = slices.DeleteFunc(slices.Clone(requests), func(r *lease.Request) bool { return e.Holds.WasGranted(v, r.ID) })
	}
	if r := e.Holds.Newcomer(v); r != nil && box == v.Self {
		at, _ := slices.BinarySearchFunc(requests, r, (*lease.Request).Compare)
		requests = slices.Insert(slices.Clone(requests), at, r)
	}
	queue := make([]lease.Waiter, len(requests))
	for i, r := range requests {
		w := &queue[i]
		w.Request = *r
		w.Presence, w.Excuse = e.kindOf(r.Kind).Presence(v, r, box, ending)
	}
	return queue
}

// PlanOf works out what another box would do with its cards. Its sight counts as fresh if it answers the ask of this revision.
func (e *Engine) PlanOf(v *state.View, box lease.BoxID, asked int64) lease.Plan {
	now, sight, silence := time.Now(), v.Sights[box], v.Silence(box, v.NameOf(box))
	s := lease.Snapshot{
		Foreign: true, Silence: silence, Drain: v.Draining(box),
		Slots: cards.Sighted(v, box, silence == "" && sight.Answers >= asked, now), Partial: e.Cards.CatalogOf(v, box).Partial,
		Holds: e.Holds.On(v, box), Queue: e.queueOf(v, box, nil),
	}
	e.govern(v, &s, box, nil)
	for _, line := range sight.Legacy {
		if silence != "" {
			line.Judgement = lease.Undecidable.Because("%s", silence)
		}
		s.Holds = append(s.Holds, line)
	}
	return lease.Schedule(s, now)
}
