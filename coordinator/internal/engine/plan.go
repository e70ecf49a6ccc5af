package engine

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/bookings"
	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// plan schedules this box's cards, as they will be once ending, which may be nil, has ended.
func (e *Engine) plan(tx *state.Tx, ending *lease.Ending) *queue.Plan {
	e.accrue(tx, nil)
	e.favour(tx)
	plan := tx.Index.Schedule(e.snapshot(tx.View, ending), e.front(tx.View, tx.Self, ending, state.Question{}), time.Now())
	// A head whose grant is planned stays the head until that is made.
	if !slices.ContainsFunc(plan.Grants, func(h lease.Hold) bool { return h.ID == e.turns.head }) {
		e.turns.head = plan.Head
	}
	return &plan
}

// snapshot is all that the rules need to know of this box's cards, but for the queue. It leaves out the hold that is ending, if there is one.
func (e *Engine) snapshot(v *state.View, ending *lease.Ending) lease.Snapshot {
	inventory := e.Cards.Inventory(v)
	holds := slices.DeleteFunc(e.Holders(v), func(h lease.Held) bool { return ending != nil && ending.Hold.ID == h.ID })
	s := lease.Snapshot{
		Slots: inventory.Slots, Partial: inventory.Partial, Drain: v.Draining(v.Self), DrainedCards: v.DrainedCards(v.Self),
		Cores: e.box.Resources.CPUs, RAM: e.box.Resources.RAM, CoreSet: e.box.Cores,
		Holds: slices.Concat(holds, e.Holds.Unproven(v), e.Jobs.Unclaimed(v)),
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

// front says which of a box's requests a plan needs, and which of them could use a grant.
func (e *Engine) front(v *state.View, box lease.BoxID, ending *lease.Ending, q state.Question) queue.Front {
	f := queue.Front{Box: box, Queue: v.Queue(box), Depth: q.Depth}
	f.Waiter = func(r *lease.Request) lease.Waiter {
		if v.Resting(r.ID) {
			return lease.Waiter{Request: *r, Excuse: v.Aside(r.ID).Error()}
		}
		presence, excuse := e.kindOf(r).Presence(v, r, box, ending)
		return lease.Waiter{Request: *r, Presence: presence, Excuse: excuse, Elsewhere: r.Gathers() && v.Favoured[r.ID] != box}
	}
	also := queue.Line{v.Index.Request(q.Also), v.Index.Request(e.turns.head), e.Holds.Newcomer(v)}
	for id := range v.Favoured {
		also = append(also, v.Index.Request(id))
	}
	if ending != nil {
		also = append(also, v.Index.Dependents(ending.Hold.ID)...)
	}
	f.Also = slices.DeleteFunc(also, func(r *lease.Request) bool { return r == nil || !slices.Contains(r.Queues(), box) })
	f.Also = append(f.Also, bookings.Due(v, box)...)
	if v.Outage != nil {
		f.Omit = func(r *lease.Request) bool { return e.Holds.WasGranted(v, r.ID) }
	}
	return f
}

// PlanOf makes the engine the box's state.Planner.
func (e *Engine) PlanOf(v *state.View, box lease.BoxID, q state.Question) *queue.Plan {
	if box != v.Self {
		return e.planAbroad(v, box, q)
	}
	s := e.snapshot(v, nil)
	trusted := trust(&s, q.Trust)
	if !trusted && (v.Plan.Whole || q == state.Question{}) {
		return v.Plan
	}
	if plan := v.Index.Schedule(s, e.front(v, box, nil, q), time.Now()); len(plan.Grants) == 0 && v.Trouble == nil && v.Outage == nil {
		return &plan
	}
	return e.planOfNoGrants(v, q)
}

// trust is only for show. It keeps an idle card from turning undecidable between two probes, and reports whether there was one.
func trust(s *lease.Snapshot, span time.Duration) (changed bool) {
	now := time.Now()
	s.Slots = slices.Clone(s.Slots)
	for i, slot := range s.Slots {
		age := now.Sub(slot.Reading.Taken)
		if span > 0 && slot.Card.Vendor != lease.Unprobed && age > lease.ProbeLife/2 && age < span+slot.Reading.Lag {
			s.Slots[i].Reading.Taken, changed = now, true
		}
	}
	return changed
}

// planOfNoGrants is for a pass that could not finish. No waiter counts as present.
func (e *Engine) planOfNoGrants(v *state.View, q state.Question) *queue.Plan {
	f := e.front(v, v.Self, nil, q)
	waiter := f.Waiter
	f.Waiter = func(r *lease.Request) lease.Waiter {
		w := waiter(r)
		w.Presence = min(w.Presence, lease.Returning)
		return w
	}
	return new(v.Index.Schedule(e.snapshot(v, nil), f, time.Now()))
}

// planAbroad works out what another box would do with its cards.
func (e *Engine) planAbroad(v *state.View, box lease.BoxID, q state.Question) *queue.Plan {
	now, sight, silence := time.Now(), v.Sights[box], v.Silence(box, v.NameOf(box))
	s := lease.Snapshot{
		Foreign: true, Silence: silence, Drain: v.Draining(box), DrainedCards: v.DrainedCards(box), Holds: e.Holds.On(v, box), Cores: v.Boxes[box].Cores, RAM: v.Boxes[box].RAM,
		Slots: cards.Sighted(v, box, silence == "" && sight.Answers >= q.Asked, now), Partial: e.Cards.CatalogOf(v, box).Partial,
	}
	e.govern(v, &s, box, nil)
	for _, line := range sight.Legacy {
		if silence != "" {
			line.Judgement = lease.Undecidable.Because("%s", silence)
		}
		s.Holds = append(s.Holds, line)
	}
	return new(v.Index.Schedule(s, e.front(v, box, nil, q), now))
}
