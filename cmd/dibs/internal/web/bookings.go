package web

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

type bookingsView struct{ Rows []bookingView }

func (bookingsView) template() string { return "bookings" }

type bookingView struct {
	ID    lease.HoldID
	State protocol.BookingState
	owner
	Note  string
	Cards string
	// From and Until are in RFC 3339, because only the browser knows its viewer's zone.
	From, Until string
	InTheWay    []string
}

func viewBookings(bookings []protocol.Booking, s search) (v bookingsView) {
	for _, b := range soonestFirst(bookings) {
		texts := append([]string{string(b.ID), b.Note}, b.Cards...)
		if !s.finds(protocol.Subject{User: b.User, Lane: b.Lane, States: []string{string(b.State)}, Texts: texts}) {
			continue
		}
		v.Rows = append(v.Rows, bookingView{
			ID: b.ID, State: b.State, owner: owner{User: b.User, Lane: b.Lane}, Note: b.Note, Cards: strings.Join(b.Cards, ", "),
			From: b.From.UTC().Format(time.RFC3339), Until: b.Until.UTC().Format(time.RFC3339), InTheWay: b.InTheWay,
		})
	}
	return v
}

func soonestFirst(bookings []protocol.Booking) []protocol.Booking {
	return slices.SortedStableFunc(slices.Values(bookings), func(a, b protocol.Booking) int { return a.From.Compare(b.From) })
}

// bookingBar covers what is left of the window, because the holds show what became of the rest.
func bookingBar(b protocol.Booking, a axis) bar {
	// One that is brief, or beyond the end of the axis, can still be seen and pointed at.
	const narrowest = 1
	left, right := max(a.x(b.From), a.x(a.now)), a.x(b.Until)
	drawn := bar{Width: max(right-left, narrowest), Height: 100, Label: b.Lane}
	drawn.X = min(left, 100-drawn.Width)
	drawn.Class = fmt.Sprintf("booked %s hue%d", b.State, hue(b.User, b.Lane))
	drawn.Title = fmt.Sprintf("%s (%s): %s booking from %s until %s", b.Lane, b.User, b.State, dated(b.From), dated(b.Until))
	return drawn
}
