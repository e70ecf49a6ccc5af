package lease

import (
	"cmp"
	"time"
)

// spot is a card during one scheduling pass.
type spot struct {
	Slot
	usage   usage
	holders []*Held
	// closed is true on a box that is silent or draining, and of a card that is. drain is the card's own.
	closed bool
	drain  Explanation

	// promised is the earlier waiter for whom the card, or part of it, is kept.
	promised *Waiter
	// pledged is kept for sharers whose grants are only a moment away.
	pledged MiB
	// barred keeps the whole card, except from a request that would be over within loan.
	barred bool
	loan   time.Duration
	// firm keeps it from preemptible work too.
	firm     bool
	bookings []Booking

	// These are caches, which a grant or a promise clears.
	described *CardStatus
	divided   *division
	// name has the words of the card's, once a request has asked for a model.
	name []string
}

func (s *spot) outOfService() bool { return s.drain.Reason != "" || s.usage.fault != "" }

// hopeless reports whether a request could not have the card even if all its holders left.
func (s *spot) hopeless(r *Request) bool {
	busy := s.portion(r) == 0 && len(s.holders) == 0 && s.usage.busy() && !r.DespiteBusy
	return s.closed || busy || !s.yields(r)
}

// idleAllowance is the memory that a driver and a display may have.
const idleAllowance MiB = 1024

// portion is how much of the card a request would get, or zero for all of it.
func (s *spot) portion(r *Request) MiB {
	if r.Memory == 0 || !s.Reading.Shareable() {
		return 0
	}
	// One that wants the little that a driver has too would wait for ever for a share.
	unmanaged := s.division().unmanaged
	if r.DespiteBusy {
		unmanaged = 0
	}
	if unmanaged <= idleAllowance && r.Memory > *s.Reading.Total-unmanaged {
		return 0
	}
	return r.Memory
}

// taken reports whether holds or earlier waiters leave no room for a request.
func (s *spot) taken(r *Request) bool {
	switch portion := s.portion(r); {
	case s.closed, r.Preemptible && s.firm, !r.Preemptible && s.barred && !r.overWithin(s.loan):
		return true
	case portion == 0:
		return len(s.holders) > 0 || s.pledged > 0
	default:
		d := s.division()
		return !d.divisible || d.declared+s.pledged+portion > *s.Reading.Total
	}
}

// overWithin goes by the KILL that follows a time limit. A reservation has no such end: it can be extended, or be overdue.
func (r *Request) overWithin(span time.Duration) bool {
	return r.Timeout > 0 && r.Timeout+r.Grace <= span
}

// fitness is what the last probe says of an untaken card.
type fitness int

const (
	unfit fitness = iota
	unsure
	fit
)

func (s *spot) fitness(r *Request, now time.Time) fitness {
	usable, stale := s.usage.fault == "" && (!s.usage.busy() || r.DespiteBusy), s.usage.stale
	if portion := s.portion(r); portion > 0 && s.usage.fault == "" {
		usable, stale = s.room(r) >= portion, s.Reading.stale(now)
		// The memory may be that of a holder who has left since.
		if !usable && s.Reading.Began.Before(s.Vacated.At) {
			return unsure
		}
	}
	// Where the tool is always slow, a reading that is too old is all that can be had. It must at least be younger than the request.
	excused := !s.Reading.stale(now) && now.Sub(s.Reading.Taken) > ProbeLife
	switch {
	case excused && r.follows(s.Reading.Taken, now), stale && (usable || s.Reading.Taken.Before(r.Since)):
		return unsure
	case usable:
		return fit
	default:
		return unfit
	}
}

// yields reports whether the card would do for a request once its holders had gone.
func (s *spot) yields(r *Request) bool {
	switch d, portion := s.division(), s.portion(r); {
	case s.outOfService():
		return false
	case !d.divisible || r.DespiteBusy:
		return true
	case portion == 0:
		return !d.stranger
	default:
		return d.mixed || d.unmanaged+portion <= *s.Reading.Total
	}
}

// shared reports whether a later sharer could come in beside those that the card has, or is about to have.
func (s *spot) shared() bool {
	return !s.closed && !s.barred && (len(s.holders) > 0 || s.pledged > 0) && s.division().divisible
}

func (s *spot) keptFor(r *Request) bool { return s.promised != nil && s.promised.ID == r.ID }

// pledge keeps a waiter's part of the card for the moment until its grant.
func (s *spot) pledge(w *Waiter, whole bool) {
	if portion := s.portion(&w.Request); portion > 0 && !whole {
		s.pledged += portion
	} else {
		s.barred, s.firm, s.loan = true, true, 0
	}
	s.promised, s.described = cmp.Or(s.promised, w), nil
}

// bar keeps the card for a waiter that needs more than there is now, and is sure to get that within loan.
func (s *spot) bar(w *Waiter, loan time.Duration) {
	// Nothing would end a later guest for this one.
	s.firm = s.firm || w.Preemptible
	if !s.barred {
		s.promised, s.barred, s.loan, s.described = w, true, loan, nil
	}
}
