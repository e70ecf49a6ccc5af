package lease

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Preemptible holders are guests. A request that is not preemptible is offered what it would get if they were gone.
// So it is served as it would be without them, and no guest is ended for a request that would then not fit.
// A guest ends nobody, so no two requests can end each other in turn.

// Preemption is a guest that is to make way.
type Preemption struct {
	Hold HoldID
	For  Request
}

// stuckAfter is how long past its KILL a guest is still expected to go. After that others are ended in its place.
const stuckAfter = time.Minute

// isGuest is false of a preemptible holder that cannot be reached, or that has work inside it which has not agreed.
func (b *board) isGuest(h *Held) bool {
	stuck := h.Evicted() && b.now.Sub(h.Eviction.At) > h.Imposed.SaveTime+stuckAfter
	outer := slices.ContainsFunc(b.holds, func(inner *Held) bool { return inner.Parent == h.ID && !inner.Preemptible })
	return h.Judgement.Verdict != Undecidable && !h.Conflict && !stuck && !outer
}

// immunity is how long a guest may not be preempted yet.
func (b *board) immunity(h *Held) time.Duration {
	if h.Evicted() {
		return 0
	}
	return max(0, h.Granted.Add(b.policy.Times.MinRuntime).Sub(b.now))
}

// without returns the board as it would be once some guests had gone. Its cards have the same places, and it has no limits.
func (b *board) without(gone []*Held) *board {
	isGone := func(h *Held) bool { return slices.Contains(gone, h) }
	ghost := *b
	ghost.quota, ghost.holds, ghost.spots = nil, slices.DeleteFunc(slices.Clone(b.holds), isGone), make([]*spot, len(b.spots))
	for _, h := range gone {
		ghost.pool.held = ghost.pool.held.Beyond(b.resourcesOf(&h.Hold))
		if len(h.Cards) == 0 {
			ghost.pool.cardless = ghost.pool.cardless.Beyond(h.Resources)
		}
	}
	for i, s := range b.spots {
		ghost.spots[i] = s
		if slices.ContainsFunc(s.holders, isGone) {
			ghost.spots[i] = s.without(isGone, b.now)
		}
	}
	return &ghost
}

// without takes use that cannot be put down to anybody to leave with the last holder, as all use must in a container.
func (s *spot) without(isGone func(*Held) bool, now time.Time) *spot {
	left := *s
	left.holders, left.described, left.divided = slices.DeleteFunc(slices.Clone(s.holders), isGone), nil, nil
	emptied := len(left.holders) == 0
	var freed MiB
	left.Reading.Uses = slices.DeleteFunc(slices.Clone(s.Reading.Uses), func(use Use) bool {
		leaves := emptied && use.User == "" || slices.ContainsFunc(s.holders, func(h *Held) bool { return h.ID == use.Hold && isGone(h) })
		if leaves {
			freed += orZero(use.Memory)
		}
		return leaves
	})
	if emptied {
		freed, left.Reading.Unexplained = freed+s.Reading.Unexplained, 0
	}
	if s.Reading.Used != nil {
		left.Reading.Used = new(max(0, *s.Reading.Used-freed))
	}
	left.Reading.Began, left.Reading.Taken = now, now
	left.usage = left.Slot.usage(now)
	return &left
}

// real returns the cards of the board that stand where some of a ghost's do.
func (b *board) real(ghost *board, spots []*spot) (found []*spot) {
	for _, s := range spots {
		found = append(found, b.spots[slices.Index(ghost.spots, s)])
	}
	return found
}

// overGuests is for a request that holders keep waiting. It returns the guests to preempt now, if that makes it fit.
func (b *board) overGuests(w *Waiter, o offer) (offer, []*Held) {
	if w.Preemptible || w.NoWait || o.cause != Taken || o.granted != nil || len(b.guests) == 0 {
		return o, nil
	}
	ghost := b.without(b.guests)
	best := ghost.offer(w)
	if best.granted == nil && best.cause != Probing {
		// It keeps the guests' cards too, or a later request would end them for cards that it could not have.
		o.keep, o.need, o.first = b.real(ghost, best.keep), best.need, best.first
		return o, nil
	}

	victims := b.fewest(w)
	ghost = b.without(victims)
	best = ghost.offer(b.delayed(w, victims))
	// By the time that they have gone, it would outlast a loan or run into a booking.
	if best.granted == nil && best.cause != Probing {
		return o, nil
	}
	b.quota.pledge(w, w.Needs()-o.own)
	o.cause, o.keep, o.need, o.first = Preempting, b.real(ghost, best.keep), best.need, false
	o.summary = "waits for preemptible work to leave"
	var immunity time.Duration
	for _, h := range victims {
		immunity = max(immunity, b.immunity(h))
	}
	switch {
	// A card that has just come free is being probed.
	case len(victims) == 0:
		o.cause, o.blockers = Probing, o.keep
	case immunity > 0:
		o.excuse = fmt.Sprintf("preemptible work will make way for it in %s (preempt.min_runtime)", Span(immunity))
		return o, nil
	// The probe may find a stranger on a card that it needs beside theirs.
	case best.cause == Probing && toEnd(victims) > 0:
		o.cause, o.blockers = Probing, b.real(ghost, best.blockers)
		return o, nil
	// The box must take the job first, and one that has cards free should be quicker.
	case w.Unbound():
		if b.now.Sub(w.Since) > takingDelay {
			o.cause = Due
		}
		o.excuse = "preemptible work will make way for it"
		return o, nil
	default:
		o.excuse = "preemptible work is making way for it"
	}
	if w.Presence != Present || b.foreign {
		return o, nil
	}
	return o, slices.DeleteFunc(victims, func(h *Held) bool { return h.Evicted() })
}

// delayed returns a waiter that, if it began now, would end when this one does after waiting for some guests.
func (b *board) delayed(w *Waiter, guests []*Held) *Waiter {
	var delay time.Duration
	for _, h := range guests {
		delay = max(delay, b.leaves(h, never))
	}
	late := *w
	if late.Timeout > 0 {
		late.Timeout += delay
	}
	if late.For > 0 {
		late.For += delay
	}
	return &late
}

const takingDelay = 200 * time.Millisecond

// fewest returns the guests that a waiter needs gone. It spares one after another for as long as the waiter still fits,
// once beginning with the oldest and once with the smallest, and takes the second only if that ends fewer.
func (b *board) fewest(w *Waiter) []*Held {
	byState := func(x, y *Held) int {
		return cmp.Or(compareBools(x.Evicted(), y.Evicted()), cmp.Compare(b.immunity(y), b.immunity(x)))
	}
	// The guests are listed by age.
	byAge := b.spare(w, byState)
	if toEnd(byAge) <= 1 {
		return byAge
	}
	bySize := b.spare(w, func(x, y *Held) int { return cmp.Or(byState(x, y), cmp.Compare(len(x.Cards), len(y.Cards))) })
	if toEnd(bySize) < toEnd(byAge) {
		return bySize
	}
	return byAge
}

func (b *board) spare(w *Waiter, first func(x, y *Held) int) []*Held {
	victims := slices.Clone(b.guests)
	for _, guest := range slices.SortedStableFunc(slices.Values(b.guests), first) {
		others := slices.DeleteFunc(slices.Clone(victims), func(h *Held) bool { return h == guest })
		if o := b.without(others).offer(w); o.granted != nil || o.cause == Probing {
			victims = others
		}
	}
	return victims
}

func toEnd(victims []*Held) (count int) {
	for _, h := range victims {
		if !h.Evicted() {
			count++
		}
	}
	return count
}

// compareBools puts false first.
func compareBools(x, y bool) int {
	switch {
	case x == y:
		return 0
	case y:
		return -1
	default:
		return 1
	}
}

// leaves is when a holder is gone at the latest, for a request that is not preemptible.
func (b *board) leaves(h *Held, patience time.Duration) time.Duration {
	ends := h.end(b.now, patience)
	switch {
	case !slices.Contains(b.guests, h):
		return ends
	case h.Evicted():
		return min(ends, max(0, h.Eviction.At.Add(h.Imposed.SaveTime).Sub(b.now)))
	default:
		return min(ends, b.immunity(h)+h.Imposed.SaveTime)
	}
}

// Reason is for the guest's eviction.
func (p Preemption) Reason() string {
	if p.For.Booked() {
		return fmt.Sprintf("it was preempted for booking %s of %s", p.For.ID, owner(p.For))
	}
	return fmt.Sprintf("it was preempted for %s %s of %s", p.For.Kind, p.For.JobName(), owner(p.For))
}

// Wanted reports whether a request waits that could use one of a hold's cards.
func (p Plan) Wanted(h Hold) bool {
	return slices.ContainsFunc(p.Waits, func(w Wait) bool {
		// No hold is ended for preemptible work that would still lack cards.
		gains := !w.Request.Preemptible || w.Request.Needs() <= len(h.Cards)
		return w.Cause == Taken && gains && slices.ContainsFunc(w.spots, func(s *spot) bool { return h.Covers(s.Card) })
	})
}
