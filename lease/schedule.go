package lease

import (
	"fmt"
	"slices"
	"time"
)

// Plan is the outcome of one scheduling pass.
type Plan struct {
	// Grants are the holds to write, in the order of the queue.
	Grants []Hold
	// Waits are the requests that stay in the queue, in its order.
	Waits []Wait
	// Expired are the reservations whose scheduled release is due. Their cards are granted in the next pass.
	Expired []HoldID
	// Probe says that a decision waits for a new probe.
	Probe bool

	board *board
}

// Wait says why a request is not granted.
type Wait struct {
	Request  Request
	Position int
	Cause    Cause

	seats  []*seat
	excuse string
}

// Cause is what keeps a request waiting.
type Cause int

// The causes. No waiting helps an Impossible request, a Probing one is decided by the next probe, and a Due one by another box.
const (
	Taken Cause = iota
	Probing
	PassedOver
	Impossible
	Due
)

// Schedule decides who gets which cards now. Requests are served by priority
// and then in order of arrival, each with all of its cards or none. A later
// request gets a card only if no earlier one could use it.
//
// A hold blocks its cards whatever its verdict: even a dead one has to be ended first.
func Schedule(s Snapshot, now time.Time) Plan {
	b := newBoard(s, now)
	plan := Plan{board: b, Waits: make([]Wait, 0, len(s.Queue))}
	for _, h := range b.holds {
		switch due, probe := b.expiry(h); {
		case s.Foreign:
		case due:
			plan.Expired = append(plan.Expired, h.ID)
		case probe:
			plan.Probe = true
		}
	}

	queue := make([]*Waiter, len(s.Queue))
	for i := range s.Queue {
		queue[i] = &s.Queue[i]
	}
	slices.SortFunc(queue, func(a, b *Waiter) int { return a.Compare(&b.Request) })
	for _, w := range queue {
		offer := b.offer(w)
		if offer.cards != nil && w.Presence == Present && !s.Foreign {
			plan.Grants = append(plan.Grants, b.grant(w, offer))
			continue
		}
		for _, s := range offer.keep {
			s.promise(w)
		}
		if offer.cards != nil && (w.Presence == Present || w.Kind == JobKind) {
			offer.cause = Due
		} else if offer.cards != nil {
			offer.cause = PassedOver
		}
		plan.Probe = plan.Probe || offer.cause == Probing
		plan.Waits = append(plan.Waits, Wait{Request: w.Request, Position: len(plan.Waits) + 1, Cause: offer.cause, seats: offer.blockers, excuse: w.Excuse})
	}
	return plan
}

// offer is what the board can do for one waiter: cards to grant, or a cause to wait.
type offer struct {
	cards  []Card
	parent HoldID

	cause    Cause
	blockers []*seat
	// keep are the untaken cards that later waiters must leave alone.
	keep []*seat
}

func (b *board) offer(w *Waiter) offer {
	if w.Presence == Absent || w.Presence == Stopped {
		return offer{cause: PassedOver}
	}
	wanted := b.seats
	if len(w.Named) > 0 {
		wanted = b.where(func(s *seat) bool { return slices.Contains(w.Named, s.Card.Key) })
	}
	if len(wanted) < w.Needs() && !b.partial && b.silence == "" {
		return offer{cause: Impossible}
	}
	if b.silence != "" {
		return offer{blockers: wanted}
	}
	if o, ok := b.offerShared(w, wanted); ok {
		return o
	}
	if o, ok := b.offerAdopted(w, wanted); ok {
		return o
	}
	return offerFree(w, wanted, nil)
}

// offerFree adds untaken cards out of wanted to those that the waiter is already sure of.
func offerFree(w *Waiter, wanted, ready []*seat) offer {
	// All but the front of a long queue end here.
	if len(ready) == 0 && !slices.ContainsFunc(wanted, func(s *seat) bool { return !s.taken() }) {
		return offer{blockers: wanted}
	}
	var unsure, blockers []*seat
	turns, needs := 0, max(w.Needs(), len(ready))
	for _, s := range wanted {
		unusable := s.usage.fault != "" || s.usage.busy() && !w.DespiteBusy
		switch {
		case slices.Contains(ready, s):
		case s.taken(), s.Unloading && !w.DespiteBusy:
			blockers = append(blockers, s)
			if s.usage.fault == "" {
				turns++
			}
		case s.usage.stale && (!unusable || s.Reading.Taken.Before(w.Since)):
			unsure = append(unsure, s)
		case unusable:
			blockers = append(blockers, s)
		default:
			ready = append(ready, s)
		}
	}

	untaken := slices.Concat(ready, unsure)
	switch {
	case len(ready) >= needs && len(w.Named) > 0:
		return offer{cards: w.Pick(cardsOf(ready)), keep: ready}
	case len(ready) >= needs:
		return offer{cards: cardsOf(ready[:needs]), keep: ready[:needs]}
	case len(untaken) >= needs:
		return offer{cause: Probing, blockers: unsure, keep: untaken[:needs]}
	case len(untaken)+turns >= needs:
		return offer{blockers: blockers, keep: untaken}
	default:
		// It needs a faulty or busy card, which may never clear. Keeping cards for it would idle the healthy ones.
		return offer{blockers: blockers}
	}
}

// offerAdopted gives a running process the cards that it already computes on.
// It may pass the queue, because nobody else could have had them.
func (b *board) offerAdopted(w *Waiter, wanted []*seat) (offer, bool) {
	if !w.Adopts() || w.Remote() || b.drain.Reason != "" {
		return offer{}, false
	}
	var own []*seat
	for _, s := range wanted {
		if s.Card.Vendor != Unprobed && s.Reading.Began.Before(w.Since) && !w.Since.After(b.now) {
			return offer{cause: Probing, blockers: []*seat{s}}, true
		}
		if slices.ContainsFunc(s.Reading.Uses, func(u Use) bool { return u.Hold == w.ID && !u.Neighbour }) {
			own = append(own, s)
		}
	}
	if slices.ContainsFunc(own, func(s *seat) bool { return len(s.holders) > 0 }) {
		return offer{blockers: own}, true
	}
	if w.Count > 0 && len(own) > w.Count {
		own = own[:w.Count]
	}
	return offerFree(w, wanted, own), true
}

// offerShared serves a request from a hold that is already its own: the one it
// was made within, or its lane's timed reservation. A reservation takes one run at a time.
func (b *board) offerShared(w *Waiter, wanted []*seat) (offer, bool) {
	var own []*Held
	for _, h := range b.holds {
		switch {
		case !b.mayShare(w, h):
		case h.ID == w.Within:
			own = slices.Insert(own, 0, h)
		default:
			own = append(own, h)
		}
	}
	var blockers, toward []*seat
	var parent HoldID
	for _, h := range own {
		seats := b.under(h.Hold)
		usable := slices.DeleteFunc(slices.Clone(seats), func(s *seat) bool { return s.usage.fault != "" || !w.accepts(s.Card) })
		cards := w.Pick(cardsOf(usable))
		vacant := h.Kind.Kept() || !slices.ContainsFunc(seats, func(s *seat) bool { return len(s.holders) > 1 })
		switch {
		case vacant && cards != nil:
			return offer{cards: cards, parent: h.ID}, true
		case cards != nil:
			blockers = append(blockers, seats...)
		case vacant && len(usable) > 0:
			toward, parent = append(toward, usable...), h.ID
		}
	}
	if blockers != nil || toward == nil {
		return offer{blockers: blockers}, blockers != nil
	}
	// Its reservations are too small. They count toward the request, which would otherwise wait for itself.
	o := offerFree(w, wanted, toward[:min(len(toward), w.Needs())])
	o.parent = parent
	return o, true
}

func (b *board) mayShare(w *Waiter, h *Held) bool {
	// A reservation for a process is that process's own: a run from elsewhere in the lane would land beside it.
	related := h.Kind.Kept() && h.ID == w.Within || !h.Kind.Kept() && w.Kind.Kept() && h.Lane == w.Lane && (h.Timed() || h.ID == w.Within)
	return related && h.BelongsTo(w.User, w.Box) && !h.Overdue(b.now)
}

func (b *board) grant(w *Waiter, o offer) Hold {
	h := Hold{Request: w.Request, Cards: o.cards, Granted: b.now.UTC(), Parent: o.parent}
	if w.For > 0 {
		h.Deadline = h.Granted.Add(w.For)
	}
	b.add(&Held{Hold: h, Judgement: Alive.Because("just granted")})
	return h
}

// expiry reports whether a reservation's scheduled release is due, or else whether a probe could make it so.
func (b *board) expiry(h *Held) (due, probe bool) {
	// The owner of a reservation from a silent box has had no way to extend it.
	if !h.Overdue(b.now) || h.Remote() && h.Judgement.Verdict == Undecidable {
		return false, false
	}
	seats := b.under(h.Hold)
	if len(seats) == 0 && b.partial {
		return false, false
	}
	due = true
	for _, s := range seats {
		switch {
		case s.Card.Vendor == Unprobed:
		case s.Reading.Began.Before(h.Deadline), s.Models.State != NoRuntime && s.Models.Asked.Before(h.Deadline):
			due, probe = false, true
		case s.usage.stale, s.usage.busy(), s.usage.fault != "", s.Models.mayBeLoaded():
			due = false
		}
	}
	return due, probe
}

// CannotMeet explains why no cards of a box could ever meet the request.
func CannotMeet(r Request, cards []Card) string {
	box := "this box"
	if r.Remote() {
		box = "that box"
	}
	if len(r.Named) > 0 {
		return fmt.Sprintf("a card that was asked for is gone; %s has %s", box, CardIDs(cards))
	}
	return fmt.Sprintf("%d cards were asked for, but %s has %d: %s", r.Needs(), box, len(cards), CardIDs(cards))
}
