package state

import (
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// TimesAt lists the policies of some boxes.
func (v *View) TimesAt(boxes ...lease.BoxID) (times []lease.Times) {
	for _, box := range boxes {
		times = append(times, v.PolicyAt(box).Times)
	}
	return times
}

// TooLong is the error for one of lease's explanations, or nil for none.
func TooLong(refusal string) error {
	if refusal == "" {
		return nil
	}
	return protocol.Errorf(protocol.Impossible, "%s", refusal).With("ask for less time; a run or a job that can save its state has no limit with --preemptible")
}

// Bookings lists those of a box whose windows have not closed, and that have not become reservations.
func (v *View) Bookings(box lease.BoxID) (bookings []lease.Booking) {
	for _, b := range v.DrainOf(box).Bookings {
		if time.Now().Before(b.Until) && !v.Live(b.ID) {
			bookings = append(bookings, b)
		}
	}
	return bookings
}

// CheckLonger refuses to let a hold last until a time, which is zero for ever, if the lab's limit or a booking is against that.
func (v *View) CheckLonger(h lease.Hold, until time.Time) error {
	var length time.Duration
	if !until.IsZero() {
		length = until.Sub(h.Granted)
	}
	if err := TooLong(lease.TooLong(&h.Request, length, v.TimesAt(h.Granter()))); err != nil {
		return err
	}
	// It is held up by other bookings like any reservation.
	h.Begin = time.Time{}
	for _, b := range v.Bookings(h.Granter()) {
		for _, card := range h.Cards {
			if b.Covers(card) && b.Bars(&h.Request, time.Now(), until) {
				return protocol.Errorf(protocol.Busy, "%s is %s, and this would run into that", card.ID(), b).With("ask for less time; to see the bookings:  dibs bookings")
			}
		}
	}
	return nil
}

// NotBegun is the refusal for an id that begins a booking's which is no reservation yet. For any other it is nil.
func (v *View) NotBegun(prefix string, code protocol.Code) error {
	for box := range v.Boxes {
		for _, b := range v.Bookings(box) {
			if prefix != "" && strings.HasPrefix(string(b.ID), prefix) {
				return protocol.Errorf(code, "%s is a booking, and holds no card yet", b.ID).
					With("to call it off, or before you book it for another time:  dibs release " + string(b.ID))
			}
		}
	}
	return nil
}
