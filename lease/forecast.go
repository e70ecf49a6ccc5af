package lease

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Times in a forecast count from now. What has no limit ends never.
const never time.Duration = math.MaxInt64

// stay is a tenant's, or a waiter's expected, use of a card. A portion of zero is all of it.
type stay struct {
	ends    time.Duration
	portion MiB
}

// calendar is a card's stays, the last to end first. No later waiter starts before opens.
type calendar struct {
	*spot
	stays []stay
	opens time.Duration
	now   time.Time
}

// limit is when a hold ends at the latest, or would have, if that is known.
func (h *Hold) limit(now time.Time) time.Duration {
	switch {
	case h.Timed():
		return h.Deadline.Sub(now)
	case h.Timeout > 0:
		return h.Granted.Add(h.Timeout).Sub(now)
	default:
		return never
	}
}

// end takes a holder that is late by less than patience to be about to end, and any later one to have no limit.
func (h *Held) end(now time.Time, patience time.Duration) time.Duration {
	limit := h.limit(now)
	if limit < -patience || h.Judgement.Verdict == Undecidable {
		return never
	}
	return max(limit, 0)
}

func (s *spot) calendar(on *board, patience time.Duration) *calendar {
	c := &calendar{spot: s, now: on.now}
	d := s.division()
	for _, t := range d.tenants {
		var b stay
		if d.divisible {
			b.portion = t.claim()
		}
		for _, h := range t.holds {
			b.ends = max(b.ends, on.leaves(h, patience))
		}
		c.book(b)
	}
	return c
}

func (c *calendar) book(b stay) {
	i, _ := slices.BinarySearchFunc(c.stays, b, func(a, b stay) int { return cmp.Compare(b.ends, a.ends) })
	c.stays = slices.DeleteFunc(slices.Insert(c.stays, i, b), func(b stay) bool { return b.ends <= c.opens })
}

// earliest is when a request would have room on the card, and be in no booking's way.
func (c *calendar) earliest(r *Request) time.Duration {
	at := c.vacancy(r)
	for at != never {
		booking := c.bookingAgainst(r, c.now.Add(at))
		if booking == nil {
			break
		}
		at = booking.Until.Sub(c.now)
	}
	return at
}

func (c *calendar) vacancy(r *Request) time.Duration {
	if c.hopeless(r) {
		return never
	}
	portion := c.portion(r)
	room := orZero(c.Reading.Total) - portion
	if d := c.division(); d.divisible && !r.DespiteBusy {
		room -= d.unmanaged
	}
	for _, b := range c.stays {
		if room -= b.portion; portion == 0 || b.portion == 0 || room < 0 {
			return max(b.ends, c.opens)
		}
	}
	return c.opens
}

// opening is a card, and when a request could have it.
type opening struct {
	*calendar
	at time.Duration
}

// soonest returns the cards that a request would get, the last to come free last.
func soonest(r *Request, calendars []*calendar, openings []opening) []opening {
	openings = openings[:0]
	for _, c := range calendars {
		openings = append(openings, opening{c, c.earliest(r)})
	}
	return r.firstOpenings(openings)
}

// firstOpenings sorts them, and returns the first that would do together.
func (r *Request) firstOpenings(openings []opening) []opening {
	slices.SortStableFunc(openings, func(a, b opening) int { return cmp.Compare(a.at, b.at) })
	var spots []*spot
	for i := 0; r.Linked && i < len(openings); i++ {
		spots = append(spots, openings[i].spot)
		if group := r.linkable(spots); len(group) > 0 {
			chosen := r.choose(group, 0)
			return slices.DeleteFunc(slices.Clone(openings), func(o opening) bool { return !slices.Contains(chosen, o.spot) })
		}
	}
	return openings[:r.Needs()]
}

// slack is how long a waiter's cards can be lent: until the limits of the holders that it waits for. Without such limits there is none.
func (b *board) slack(r *Request, hopes []*spot) time.Duration {
	var calendars []*calendar
	for _, s := range hopes {
		calendars = append(calendars, s.calendar(b, never))
	}
	if at := soonest(r, calendars, nil)[r.Needs()-1].at; at != never {
		return at
	}
	return 0
}

// Start estimates when a wait ends, if every hold and every earlier request lasts as long as its limit allows.
// It returns the zero time where limits do not say.
func (p Plan) Start(w Wait) time.Time {
	if w.hopes == nil {
		return time.Time{}
	}
	if p.board.starts == nil {
		p.board.starts = p.forecast()
	}
	if i := w.Position - 1; i < len(p.board.starts) && p.board.starts[i] != never {
		return p.board.now.Add(p.board.starts[i]).UTC().Round(time.Second)
	}
	return time.Time{}
}

// forecast plays the queue forward. It stops once every card has a holder with no limit.
func (p Plan) forecast() []time.Duration {
	const patience, horizon = time.Minute, 100 * 365 * 24 * time.Hour
	all := map[*spot]*calendar{}
	for _, s := range p.board.spots {
		all[s] = s.calendar(p.board, patience)
	}
	ceilings := p.ceilings(patience)
	larder := p.board.larder(func(h *Held) time.Duration { return p.board.leaves(h, patience) })
	starts, open := make([]time.Duration, 0, len(p.Waits)), len(all)
	var calendars []*calendar
	var openings []opening
	for i := 0; i < len(p.Waits) && open > 0; i++ {
		w := &p.Waits[i]
		if starts = append(starts, never); w.hopes == nil {
			continue
		}
		calendars = calendars[:0]
		for _, s := range w.hopes {
			calendars = append(calendars, all[s])
		}
		r := &w.Request
		openings = soonest(r, calendars, openings)
		start, ends := max(openings[len(openings)-1].at, ceilings.earliest(r), larder.earliest(r.Resources)), never
		if length := max(r.Timeout, r.For); length > 0 && start < horizon {
			ends = start + length
		}
		starts[i] = start
		if w.aside {
			continue
		}
		// Any card that it could use is kept for it until then.
		for _, c := range calendars {
			if start == never && c.opens != never {
				open--
			}
			c.opens = max(c.opens, start)
		}
		for _, o := range openings {
			o.book(stay{ends, o.portion(r)})
		}
		ceilings.book(r, r.Needs(), ends)
		larder.book(ends, r.Resources)
	}
	return starts
}

// ceilings has, for each account that has a limit, when each of its cards is given back, the latest first.
type ceilings struct {
	Policy
	ends map[Account][]time.Duration
}

func (p Plan) ceilings(patience time.Duration) ceilings {
	c := ceilings{p.board.policy, map[Account][]time.Duration{}}
	if !c.Limited() {
		return c
	}
	s := Snapshot{Elsewhere: slices.Clone(p.board.elsewhere)}
	for _, h := range p.board.holds {
		s.Elsewhere = append(s.Elsewhere, h.Hold)
	}
	for h, cards := range s.footprints {
		if ends := h.limit(p.board.now); ends < -patience {
			c.book(&h.Request, cards, never)
		} else {
			c.book(&h.Request, cards, ends)
		}
	}
	return c
}

func (c ceilings) book(r *Request, cards int, ends time.Duration) {
	for _, a := range r.accounts() {
		if limit, _ := c.limit(a); limit < math.MaxInt32 && !r.Preemptible {
			all := slices.Concat(c.ends[a], slices.Repeat([]time.Duration{ends}, cards))
			slices.SortFunc(all, func(a, b time.Duration) int { return cmp.Compare(b, a) })
			c.ends[a] = all[:min(len(all), limit)]
		}
	}
}

// earliest is when the limits would allow a request.
func (c ceilings) earliest(r *Request) (at time.Duration) {
	for _, a := range r.accounts() {
		if limit, _ := c.limit(a); limit-r.Needs() < len(c.ends[a]) {
			at = max(at, c.ends[a][limit-r.Needs()])
		}
	}
	return at
}
