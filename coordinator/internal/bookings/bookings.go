// Package bookings keeps cards for windows of time. They are stored with a box's drain, which the journal and every grant already heed.
package bookings

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Cards is what this package needs to know of cards.
type Cards interface {
	Place(context.Context, *lease.Request, protocol.Want) error
	SlotsOf(*state.View, lease.BoxID) []lease.Slot
}

// Manager has no state of its own.
type Manager struct {
	Cards Cards
	box   *state.Box
}

// New returns one that needs its Cards.
func New(box *state.Box) *Manager { return &Manager{box: box} }

// Describe lists a box's bookings, also those that have become reservations.
func (m *Manager) Describe(v *state.View, box lease.BoxID) (listed []protocol.Booking) {
	for _, h := range state.InOrder(v.Claims) {
		if h.Booked() && h.Granter() == box {
			listed = append(listed, describeActive(h))
		}
	}
	for _, b := range v.Bookings(box) {
		listed = append(listed, describeBooking(v, box, b))
	}
	return listed
}

func describeActive(h lease.Hold) protocol.Booking {
	return protocol.Booking{ID: h.ID, State: protocol.BookingActive, Lane: h.Lane, User: h.User.Name, Note: h.Note, Cards: lease.IDs(h.Cards), From: h.Begin, Until: h.Deadline}
}

func describeBooking(v *state.View, box lease.BoxID, b lease.Booking) protocol.Booking {
	report := protocol.Booking{ID: b.ID, State: protocol.BookingUpcoming, Lane: b.Lane, User: b.User.Name, Note: b.Note, Cards: lease.IDs(b.Cards), From: b.From, Until: b.Until}
	for _, h := range inTheWay(v, box, b) {
		report.InTheWay = append(report.InTheWay, fmt.Sprintf("%s %s of lane %s (%s) on %s", h.Kind, h.JobName(), h.Lane, h.User.Name, lease.CardIDs(h.Cards)))
	}
	switch {
	case time.Now().Before(b.From):
	case b.TakenUp() && len(report.InTheWay) == 0:
		report.State = protocol.BookingActive
	default:
		report.State = protocol.BookingLate
	}
	return report
}

// inTheWay counts a holder that is past its limit, until it has really gone.
func inTheWay(v *state.View, box lease.BoxID, b lease.Booking) (holds []lease.Hold) {
	now := time.Now()
	for _, h := range state.InOrder(v.Claims) {
		lingers := !h.Preemptible && (now.After(b.From) || !h.InTheWay(now))
		if isOn(&h, box, b) && !b.IsFor(&h.Request) && (h.InTheWay(b.From) || lingers) {
			holds = append(holds, h)
		}
	}
	return holds
}

func isOn(h *lease.Hold, box lease.BoxID, b lease.Booking) bool {
	return h.Granter() == box && slices.ContainsFunc(h.Cards, b.Covers)
}

// CallOff removes the booking that a release names. The reply is nil if it names none.
func (m *Manager) CallOff(ctx context.Context, who peer.Peer, r *protocol.Release) (changed *protocol.Changed, err error) {
	const shortestPrefix = 4
	prefix := strings.ToLower(strings.TrimSpace(r.Hold))
	if len(prefix) < shortestPrefix || r.Validate() != nil {
		return nil, nil
	}
	named := func(id lease.HoldID) bool { return strings.HasPrefix(string(id), prefix) }
	who.Caller.Reason = r.Reason
	_ = m.box.CatchUp(ctx) // the write below meets an outage too, and a release of a hold need not
	err = m.box.Do(ctx, func(tx *state.Tx) error {
		if _, _, matches := find(tx.View, named); matches == 0 {
			return nil
		}
		return tx.WriteOr(func(c *store.Change) error {
			box, b, matches := find(tx.View, named)
			changed = nil
			if matches == 0 {
				return nil // it has just become a reservation
			}
			if matches > 1 || slices.ContainsFunc(slices.Collect(maps.Keys(tx.Claims)), named) {
				return protocol.Errorf(protocol.InvalidRequest, "%q could be more than one booking or hold: give more digits", prefix)
			}
			request := b.Request(box, time.Now())
			// An administrator who has booked for another needs no force.
			if byCaller := b.By.User == who.User.Name && b.By.User != b.User.Name; !byCaller {
				if err := who.CheckRelease(request, tx.Self, r.Force); err != nil {
					return err
				}
			}
			remove(tx.View, c, box, b.ID)
			if !who.Owns(request, tx.Self) {
				tx.Post(c, request, who.Actor().Did(fmt.Sprintf("called off your booking %s of %s", b.ID, lease.CardIDs(b.Cards))))
			}
			changed = &protocol.Changed{CalledOff: true, Holds: []protocol.Holder{describe.Holder(lease.Held{Hold: lease.Hold{Request: request, Cards: b.Cards, Granted: b.From, Deadline: b.Until}})}}
			return nil
		})
	})
	return changed, err
}

func find(v *state.View, named func(lease.HoldID) bool) (box lease.BoxID, found lease.Booking, matches int) {
	for id := range v.Boxes {
		for _, b := range v.Bookings(id) {
			if named(b.ID) {
				box, found, matches = id, b, matches+1
			}
		}
	}
	return box, found, matches
}

func remove(v *state.View, c *store.Change, box lease.BoxID, id lease.HoldID) {
	drain := v.DrainOf(box)
	c.PutBookings(box, drain, slices.DeleteFunc(slices.Clone(drain.Bookings), func(b lease.Booking) bool { return b.ID == id }))
}

// Due lists the requests of a box's bookings whose windows are open.
func Due(v *state.View, box lease.BoxID) (requests []*lease.Request) {
	now := time.Now()
	for _, b := range v.Bookings(box) {
		if r := b.Request(box, now); !now.Before(b.From) && r.For > 0 {
			requests = append(requests, &r)
		}
	}
	return requests
}

// Reconcile is for this box's bookings that are no reservations yet. It notes one that is taken up, or drops one whose window has closed.
func (m *Manager) Reconcile(tx *state.Tx, c *store.Change) {
	drain := tx.DrainOf(tx.Self)
	for i, b := range drain.Bookings {
		switch now := time.Now(); {
		case now.After(b.Until):
			remove(tx.View, c, tx.Self, b.ID)
			if !b.TakenUp() {
				tx.Post(c, b.Request(tx.Self, b.From), fmt.Sprintf("booking %s never got %s, which did not come free in its window", b.ID, lease.CardIDs(b.Cards)))
			}
			return
		case now.After(b.From) && !b.TakenUp() && inUse(tx.View, b):
			bookings := slices.Clone(drain.Bookings)
			bookings[i].Imposed.Lapse = 0
			c.PutBookings(tx.Self, drain, bookings)
			return
		}
	}
}

func inUse(v *state.View, b lease.Booking) bool {
	for _, h := range v.Claims {
		if isOn(&h, v.Self, b) && b.IsFor(&h.Request) {
			return true
		}
	}
	return false
}

// Redeem adds to the change that grants a booking's request.
func (m *Manager) Redeem(tx *state.Tx, c *store.Change, h lease.Hold) {
	remove(tx.View, c, tx.Self, h.ID)
	tx.Post(c, h.Request, fmt.Sprintf("booking %s has begun: you have %s until %s, and the lane's runs and jobs use it", h.ID, lease.CardIDs(h.Cards), lease.Moment(h.Deadline)))
}

// The methods below make bookings a kind of the engine's. A booking has no client to wait for, or to tell.

// Presence is always Present.
func (*Manager) Presence(*state.View, *lease.Request, lease.BoxID, *lease.Ending) (lease.Presence, string) {
	return lease.Present, ""
}

// Prepare has the reservation end exactly with the window.
func (*Manager) Prepare(tx *state.Tx, h *lease.Hold) (ready bool, err error) {
	_, b, matches := find(tx.View, func(id lease.HoldID) bool { return id == h.ID })
	h.Deadline = b.Until
	return matches > 0, nil
}

// Dismiss has nothing to undo.
func (*Manager) Dismiss(*state.Tx, lease.Hold) {}

// Start has nobody to tell.
func (*Manager) Start(*state.Tx, lease.Hold) {}

// Fail leaves the hold, which later passes put into the journal and the lock files.
func (*Manager) Fail(*state.Tx, lease.Hold, error) (takeBack bool) { return false }

// Finish has nothing to add to an ending.
func (*Manager) Finish(*state.Tx, *store.Change, *lease.Ending) (unstarted bool, err error) {
	return false, nil
}

// Finished has nothing to do.
func (*Manager) Finished(*state.Tx, lease.Ending) {}
