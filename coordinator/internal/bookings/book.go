package bookings

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// A box's bookings are one record, which must stay small. furthest is how far ahead one may begin.
const (
	mostOnOneBox, mostOfOneUser = 200, 50
	longestNote                 = 200
	furthest                    = 366 * 24 * time.Hour
)

// Book makes a booking, or returns the one that has the id.
func (m *Manager) Book(ctx context.Context, who peer.Peer, q *protocol.Book) (*protocol.Booked, error) {
	r, err := draft(who, q)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(m.box.CatchUp(ctx), m.Cards.Place(ctx, &r, q.Want)); err != nil {
		return nil, err
	}
	box, booked := r.Granter(), &protocol.Booked{}
	if box != r.Box {
		r.User.ID = "" // that box numbers its accounts in its own way
	} else if r.User.ID == "" && !hasAccount(r.User.Name) {
		return nil, protocol.Errorf(protocol.InvalidRequest, "this box has no user %q", r.User.Name)
	}
	return booked, m.box.Do(ctx, func(tx *state.Tx) error {
		if err := cmp.Or(tx.Lacks(box, protocol.Time), state.TooLong(lease.Impose(&r, tx.TimesAt(box)))); err != nil {
			return err
		}
		r.Imposed.Lapse = tx.PolicyAt(box).Times.Lapse
		return tx.WriteOr(func(c *store.Change) error {
			if h, held := tx.Claims[q.ID]; held && h.Booked() {
				booked.Booking = describeActive(h)
				return nil
			}
			_, b, matches := find(tx.View, func(id lease.HoldID) bool { return id == q.ID })
			if matches == 0 {
				if b, err = m.add(tx.View, c, who, r, q.At.UTC()); err != nil {
					return err
				}
			}
			booked.Booking = describeBooking(tx.View, box, b)
			booked.Notices = notices(booked.Booking, r)
			return nil
		})
	})
}

func hasAccount(name string) bool {
	_, err := holder.AccountNamed(name, peer.Patience)
	return err == nil
}

func draft(who peer.Peer, q *protocol.Book) (r lease.Request, err error) {
	const justNow = time.Minute
	if err := q.Validate(); err != nil {
		return r, err
	}
	user := who.User
	if name := strings.TrimSpace(q.User); name != "" && name != user.Name {
		user = lease.User{Name: name}
	}
	switch ahead := time.Until(q.At); {
	case user != who.User && !who.Admin:
		return r, protocol.Errorf(protocol.NotAllowed, "only root and the coordinator's user may book for another user").With("leave out --user")
	case ahead < -justNow || ahead+q.For <= 0:
		return r, protocol.Errorf(protocol.InvalidRequest, "%s has passed", lease.Moment(q.At))
	case ahead > furthest:
		return r, protocol.Errorf(protocol.InvalidRequest, "%s is more than a year ahead", lease.Moment(q.At))
	case len(q.Note) > longestNote:
		return r, protocol.Errorf(protocol.InvalidRequest, "the note has %d bytes, and the limit for a booking is %d: shorten it", len(q.Note), longestNote)
	}
	lane := cmp.Or(strings.TrimSpace(q.Lane), user.Name)
	return lease.Request{ID: q.ID, Kind: lease.Reservation, User: user, Lane: lane, Note: q.Note, Count: q.Count, Demands: q.Demands, Consent: q.Consent, For: q.For}, nil
}

func (m *Manager) add(v *state.View, c *store.Change, who peer.Peer, r lease.Request, from time.Time) (lease.Booking, error) {
	box := r.Granter()
	drain := v.DrainOf(box)
	b := lease.Booking{ID: r.ID, User: r.User, Lane: r.Lane, Note: r.Note, From: from, Until: from.Add(r.For), By: who.Actor(), IdleTimeout: r.IdleTimeout, Imposed: r.Imposed}
	own := slices.DeleteFunc(slices.Clone(drain.Bookings), func(other lease.Booking) bool { return other.User.Name != r.User.Name })
	switch {
	case v.Unfinished(r.ID):
		return b, protocol.Errorf(protocol.InvalidRequest, "%s is the id of other work", r.ID)
	case len(drain.Bookings) >= mostOnOneBox || len(own) >= mostOfOneUser:
		return b, protocol.Errorf(protocol.QueueFull, "a box takes %d bookings, and %d of one user", mostOnOneBox, mostOfOneUser).With("to see them:  dibs bookings")
	}
	slots, taken := m.Cards.SlotsOf(v, box), windows(v, box)
	// It is for so many cards, and not for those that happen to be unbooked.
	if r.All {
		r.All, r.Count = false, len(lease.Wanted(r, slots))
	}
	unbooked := unbookedAt(slots, taken, b.From, b.Until)
	vacant := slices.DeleteFunc(slices.Clone(unbooked), func(s lease.Slot) bool {
		trial := b
		trial.Cards = []lease.Card{s.Card}
		return len(inTheWay(v, box, trial)) > 0 || s.Reading.Fault != "" || v.DrainedCards(box)[s.Card.Key].Reason != ""
	})
	if b.Cards = lease.Choose(r, vacant); b.Cards == nil {
		b.Cards = lease.Choose(r, unbooked)
	}
	if b.Cards == nil {
		return b, overlap(r, slots, taken, b)
	}
	bookings := append(slices.Clone(drain.Bookings), b)
	slices.SortStableFunc(bookings, func(x, y lease.Booking) int { return x.From.Compare(y.From) })
	c.PutBookings(box, drain, bookings)
	return b, nil
}

// windows lists a box's bookings, also those that have become reservations, by their ends.
func windows(v *state.View, box lease.BoxID) []lease.Booking {
	taken := v.Bookings(box)
	for _, h := range state.InOrder(v.Claims) {
		if h.Booked() && h.Granter() == box {
			taken = append(taken, lease.Booking{User: h.User, Lane: h.Lane, Cards: h.Cards, From: h.Begin, Until: h.Deadline})
		}
	}
	slices.SortStableFunc(taken, func(x, y lease.Booking) int { return x.Until.Compare(y.Until) })
	return taken
}

func unbookedAt(slots []lease.Slot, taken []lease.Booking, from, until time.Time) []lease.Slot {
	return slices.DeleteFunc(slices.Clone(slots), func(s lease.Slot) bool {
		return slices.ContainsFunc(taken, func(b lease.Booking) bool { return b.Covers(s.Card) && b.Meets(from, until) })
	})
}

// overlap names a booking that is in the way, and the next window as long that is free.
func overlap(r lease.Request, slots []lease.Slot, taken []lease.Booking, wanted lease.Booking) error {
	usable := lease.Wanted(r, slots)
	first := slices.IndexFunc(taken, func(b lease.Booking) bool {
		return b.Meets(wanted.From, wanted.Until) && slices.ContainsFunc(usable, b.Covers)
	})
	if first < 0 {
		return protocol.Errorf(protocol.Unavailable, "no probe has listed the cards that it asks for").With("to see what is wrong:  dibs doctor")
	}
	refusal := protocol.Errorf(protocol.Busy, "%s is %s", usable[slices.IndexFunc(usable, taken[first].Covers)].ID(), taken[first])
	for _, b := range taken {
		// So that it can be typed.
		from := b.Until.Add(time.Second - 1).Truncate(time.Second)
		if from.After(wanted.From) && lease.Choose(r, unbookedAt(slots, taken, from, from.Add(r.For))) != nil {
			return refusal.With(fmt.Sprintf("the next free slot is from %s:  dibs reserve --at %s ...", lease.Moment(from), from.Local().Format(time.RFC3339)))
		}
	}
	return refusal
}

func notices(b protocol.Booking, r lease.Request) (texts []string) {
	for _, work := range b.InTheWay {
		texts = append(texts, work+" may still run then; dibs will not end it, so the booking may be late")
	}
	if r.Imposed.Lapse > 0 && r.Imposed.Lapse < r.For {
		texts = append(texts, fmt.Sprintf("it lapses unless it is used or extended within %s of getting its cards (bookings.lapse)", lease.Span(r.Imposed.Lapse)))
	}
	if statement := r.Statement(); statement != "" {
		texts = append(texts, statement)
	}
	return texts
}
