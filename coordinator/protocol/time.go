package protocol

import (
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// These routes need the feature Time. RouteRelease calls a booking off, and RouteStatus lists them.
const (
	RouteBook      Route = "/book"
	RouteCancelRun Route = "/cancel-run"
)

func validateConsent(w Want) error {
	switch {
	case w.Warn.Signal != "" && !slices.Contains(lease.WarningSignals(), w.Warn.Signal):
		return Errorf(InvalidRequest, "%.40q is no signal to warn with; use one of %s", w.Warn.Signal, strings.Join(lease.WarningSignals(), ", "))
	case !inRange(w.Warn.Before, w.IdleTimeout):
		return Errorf(InvalidRequest, "the time of --warn or --idle-timeout is out of range")
	case w.Cardless && (w.IdleTimeout > 0 || w.Preemptible):
		return Errorf(InvalidRequest, "--gpus 0 asks for no card, so it does not go with --idle-timeout or --preemptible")
	}
	return nil
}

func validateWarning(w lease.Warning, timeout time.Duration) error {
	if timeout > 0 && w.Before >= timeout {
		return Errorf(InvalidRequest, "a warning %v before a time limit of %v would come at the very start", w.Before, timeout)
	}
	return nil
}

// CancelRun ends a run, or takes it out of the queue. Hold is as in Release. The reply is Changed.
type CancelRun struct {
	Envelope
	Hold string `json:"hold"`
}

// Book keeps whole cards for a window. Sending the same ID again returns the same booking.
type Book struct {
	Envelope
	Want
	ID  lease.HoldID  `json:"id"`
	At  time.Time     `json:"at"`
	For time.Duration `json:"for_ns"`
	// User is another than the caller, which only an administrator may name.
	User string `json:"user,omitempty"`
}

// Validate checks whatever can be checked without knowing the box.
func (b Book) Validate() error {
	switch {
	case b.At.IsZero() || len(b.User) > longestName:
		return Errorf(InvalidRequest, "a booking needs its start, and a user's name has at most %d bytes", longestName)
	case b.Memory > 0 || b.Resources != lease.Resources{} || b.Wait != nil || b.DespiteBusy || b.Priority != 0:
		return Errorf(InvalidRequest, "a booking is of whole cards, and is in no queue, so it does not go with --mem, --cpus, --ram, --wait, --no-wait, --priority or --despite-busy")
	}
	return Acquire{Want: b.Want, ID: b.ID, Kind: lease.Reservation, For: b.For}.Validate()
}

// Booked is the reply to Book.
type Booked struct {
	Envelope
	Booking Booking  `json:"booking"`
	Notices []string `json:"notices,omitempty"`
}

// BookingState is how far a booking has come.
type BookingState string

// A late booking's window is open, and it has not got its cards. An active one is a reservation with the same id,
// unless its lane's own runs or jobs were on the cards first.
const (
	BookingUpcoming BookingState = "upcoming"
	BookingLate     BookingState = "late"
	BookingActive   BookingState = "active"
)

// Booking is one whose window has not closed.
type Booking struct {
	ID    lease.HoldID `json:"id"`
	State BookingState `json:"state"`
	Lane  string       `json:"lane"`
	User  string       `json:"user"`
	Note  string       `json:"note"`
	Cards []string     `json:"cards"`
	From  time.Time    `json:"from"`
	Until time.Time    `json:"until"`
	// InTheWay describes the holders that may still be on its cards when it opens, and that dibs will not end for it.
	InTheWay []string `json:"in_the_way,omitempty"`
}
