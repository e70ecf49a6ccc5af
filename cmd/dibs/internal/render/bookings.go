package render

import (
	"cmp"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Bookings is empty if there are none.
func Bookings(bookings []protocol.Booking, style Style) string {
	if len(bookings) == 0 {
		return ""
	}
	return bookingsTable(bookings).render(style)
}

func bookingsTable(bookings []protocol.Booking) *table {
	t := newTable(1, "BOOKING", "STATE", "CARDS", "FROM", "UNTIL", "LANE", "USER", "NOTE")
	for _, b := range bookings {
		t.add(string(b.ID), string(b.State), strings.Join(b.Cards, ","), lease.Moment(b.From), lease.Moment(b.Until), b.Lane, b.User, brief(b.Note))
		for _, work := range b.InTheWay {
			t.note("in its way: " + work)
		}
	}
	return t
}

// needs is a queue's column.
func needs(d lease.Demands, c lease.Consent) string {
	if c.Preemptible {
		return strings.TrimPrefix(d.Words()+", preemptible", ", ")
	}
	return d.Words()
}

// consent is empty for work that has agreed to nothing.
func consent(c lease.Consent) string {
	var parts []string
	signal := cmp.Or(c.Warn.Signal, "TERM")
	if c.Preemptible {
		parts = append(parts, "be preempted, with "+signal+" as the warning")
	}
	if c.Warn.Before > 0 {
		parts = append(parts, "get "+signal+" "+lease.Span(c.Warn.Before)+" before its time limit")
	}
	if c.IdleTimeout > 0 {
		parts = append(parts, "be ended after idling for "+lease.Span(c.IdleTimeout))
	}
	return strings.Join(parts, "; ")
}
