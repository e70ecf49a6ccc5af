package render

import (
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// View says how much of a status to show. The zero value is everybody's work, on one screen.
type View struct {
	// User and Lane keep only that user's or lane's work.
	User, Lane string
	// Verbose leaves nothing out for want of room.
	Verbose bool
}

// Filters reports whether the view leaves anybody's work out.
func (v View) Filters() bool { return v.User != "" || v.Lane != "" }

func (v View) has(user, lane string) bool {
	return (v.User == "" || v.User == user) && (v.Lane == "" || v.Lane == lane)
}

// Placed is a request with its place in its box's queue, from 1.
type Placed struct {
	protocol.Queued
	Place int `json:"place"`
}

// Selected is a status with only the work that a view has.
type Selected struct {
	protocol.Status
	Queue []Placed `json:"queue"`
}

// Select keeps the view's holders, their cards, and its requests and bookings.
func (v View) Select(status protocol.Status) Selected {
	selected := Selected{Status: status, Queue: v.requests(status.Queue)}
	selected.Cards = []protocol.Card{}
	for _, c := range status.Cards {
		c.Holders = v.holders(c.Holders)
		if len(c.Holders) > 0 {
			selected.Cards = append(selected.Cards, c)
		}
	}
	selected.Cardless = v.holders(status.Cardless)
	selected.Bookings = v.bookings(status.Bookings)
	return selected
}

func (v View) holders(all []protocol.Holder) []protocol.Holder {
	return slices.DeleteFunc(slices.Clone(all), func(h protocol.Holder) bool { return !v.has(h.User, h.Lane) })
}

func (v View) bookings(all []protocol.Booking) []protocol.Booking {
	return slices.DeleteFunc(slices.Clone(all), func(b protocol.Booking) bool { return !v.has(b.User, b.Lane) })
}

func (v View) requests(queue []protocol.Queued) []Placed {
	requests, places := []Placed{}, map[string]int{}
	for _, q := range queue {
		places[q.Box]++
		if v.has(q.User, q.Lane) {
			requests = append(requests, Placed{Queued: q, Place: places[q.Box]})
		}
	}
	return requests
}
