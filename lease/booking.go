package lease

import (
	"fmt"
	"slices"
	"time"
)

// Booking keeps cards for a window. When that opens it is the first in the queue, and becomes a timed reservation with the same id.
type Booking struct {
	ID    HoldID `json:"id"`
	User  User   `json:"user"`
	Lane  string `json:"lane"`
	Note  string `json:"note,omitempty"`
	Cards []Card `json:"cards"`
	// From and Until are instants, which no change of a zone's clocks moves.
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	// By is who made it.
	By          Actor         `json:"by"`
	IdleTimeout time.Duration `json:"idle_timeout_ns,omitempty"`
	Imposed     Imposed       `json:"imposed,omitzero"`
}

// Booked reports whether the request is a booking's.
func (r *Request) Booked() bool { return r.Kind == Reservation && !r.Begin.IsZero() }

// Request is the booking as one on its box, for what is left of its window.
func (b Booking) Request(box BoxID, now time.Time) Request {
	r := Request{
		ID: b.ID, Kind: Reservation, Box: box, User: b.User, Lane: b.Lane, Note: b.Note, Consent: Consent{IdleTimeout: b.IdleTimeout}, Imposed: b.Imposed,
		For: b.Until.Sub(later(b.From, now)), Begin: b.From, Since: b.From, Order: b.From.UnixNano(),
	}
	if b.By.User == b.User.Name && b.By.Lane != b.Lane {
		r.Maker = b.By.Lane
	}
	for _, card := range b.Cards {
		r.Named = append(r.Named, card.Key)
	}
	return r
}

// Covers reports whether it has a card of its box.
func (b Booking) Covers(card Card) bool {
	return slices.ContainsFunc(b.Cards, func(booked Card) bool {
		booked.Box = card.Box // a restore may have given the box another id
		return booked.Overlaps(card)
	})
}

// Meets reports whether the window has any time in common with another. A zero until is for one that never ends.
func (b Booking) Meets(from, until time.Time) bool {
	return from.Before(b.Until) && (until.IsZero() || b.From.Before(until))
}

func (b Booking) String() string {
	return fmt.Sprintf("booked by lane %s (%s) from %s until %s", b.Lane, b.User.Name, Moment(b.From), Moment(b.Until))
}

// Moment has all that is needed to tell a time in any zone.
func Moment(t time.Time) string { return t.Local().Format("Mon 2006-01-02 15:04 MST") }

// briefHold is what a Brief request is taken to last.
const briefHold = 10 * time.Minute

// endIfBegun is when a request would be over at the latest, or zero if it has no limit.
func (r *Request) endIfBegun(at time.Time) time.Time {
	switch {
	case r.For > 0:
		return at.Add(r.For)
	case r.Timeout > 0:
		return at.Add(r.Timeout + r.Grace)
	case r.Brief:
		return at.Add(briefHold)
	default:
		return time.Time{}
	}
}

// IsFor reports whether a request is a run or a job of the booking's lane.
func (b Booking) IsFor(r *Request) bool {
	return r.Kind.Kept() && r.User.Name == b.User.Name && r.Lane == b.Lane
}

// TakenUp reports whether its lane has worked on its cards within the window.
func (b Booking) TakenUp() bool { return b.Imposed.Lapse == 0 }

// Bars reports whether work on one of its cards between two times would be in its way.
func (b Booking) Bars(r *Request, from, until time.Time) bool {
	return b.Meets(from, until) && !r.Preemptible && !r.Booked() && !b.IsFor(r)
}

// bookingAgainst returns the first booking that keeps a request from starting on the card at a time, or nil.
func (s *spot) bookingAgainst(r *Request, at time.Time) *Booking {
	// An adopted process is there already.
	if len(s.bookings) == 0 || r.Adopts() && slices.ContainsFunc(s.Reading.Uses, func(u Use) bool { return u.Hold == r.ID }) {
		return nil
	}
	if i := slices.IndexFunc(s.bookings, func(b Booking) bool { return b.Bars(r, at, r.endIfBegun(at)) }); i >= 0 {
		return &s.bookings[i]
	}
	return nil
}

// aroundBookings returns the cards that a request may start on now. If those are too few, the offer says why it waits.
func (b *board) aroundBookings(w *Waiter, wanted []*spot) (open []*spot, refusal *offer) {
	// A run that has the card already would wait for this one, and so keep the card for longer.
	around := func(h *Held) bool { return h.Kind.Kept() && !h.Preemptible && b.related(w, h) }
	booked := func(s *spot) bool {
		return s.bookingAgainst(&w.Request, b.now) != nil && !slices.ContainsFunc(s.holders, around)
	}
	first := slices.IndexFunc(wanted, booked)
	if first < 0 {
		return wanted, nil
	}
	if open = w.linkable(slices.DeleteFunc(slices.Clone(wanted), booked)); len(open) >= w.Needs() {
		return open, nil
	}
	booking := wanted[first].bookingAgainst(&w.Request, b.now)
	excuse := fmt.Sprintf("%s is %s, and this would run into that", wanted[first].Card.ID(), booking)
	if w.endIfBegun(b.now).IsZero() {
		excuse = fmt.Sprintf("%s is %s, and this has no time limit", wanted[first].Card.ID(), booking)
	}
	if booking.From.Sub(b.now) > time.Minute && w.Kind.Kept() {
		excuse += "; it could start with --preemptible, or a --timeout that ends before then, with kill_grace to spare"
	}
	if w.Adopts() && wanted[first].Card.Vendor != Unprobed && w.follows(wanted[first].Reading.Began, b.now) {
		return nil, &offer{cause: Probing, blockers: wanted[first : first+1]}
	}
	return nil, &offer{excuse: excuse, summary: wanted[first].Card.ID() + " is booked", outlook: wanted}
}

// InTheWay reports whether a holder may still be on its cards at a time, and has not agreed to give way.
func (h *Hold) InTheWay(at time.Time) bool {
	until := h.Deadline
	if !h.Timed() {
		until = h.endIfBegun(h.Granted)
	}
	return !h.Preemptible && (until.IsZero() || until.After(at))
}
