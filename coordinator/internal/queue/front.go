package queue

import (
	"math"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Plan is the rules' plan for the front of a box's queue. In order of arrival, its first grant and each wait's cause are as for the whole.
// In fair turns, the jobs that are left out do not push back their user's jobs of another class.
type Plan struct {
	lease.Plan
	// Exact is how many of the waits have their true positions. Whole says that no request was left out.
	Exact int
	Whole bool
}

// Start is the zero time for a wait whose position is not the true one.
func (p *Plan) Start(w lease.Wait) (start time.Time) {
	if w.Position > p.Exact {
		return start
	}
	return p.Plan.Start(w)
}

// Served lists the requests that have their true positions.
func (p *Plan) Served() Line {
	line := make(Line, min(len(p.Waits), p.Exact))
	for i := range line {
		line[i] = &p.Waits[i].Request
	}
	return line
}

// Front says what to plan for.
type Front struct {
	Box lease.BoxID
	// Queue is all of that box's requests.
	Queue Line
	// Depth is how many positions must be true. Also are requests to plan for in any case.
	Depth int
	Also  Line
	// Waiter says whether a request could use a grant now.
	Waiter func(*lease.Request) lease.Waiter
	// Omit, if it is set, is true of a request that is known to have left the queue.
	Omit func(*lease.Request) bool
}

// shortQueue is one that is always planned whole.
const shortQueue = 32

// Schedule is lease.Schedule for as much of a queue as it takes. It fills in the snapshot's Queue.
func (x *Index) Schedule(s lease.Snapshot, f Front, now time.Time) Plan {
	for each := 4; ; each *= 4 {
		requests, edges := x.choose(f, x.classesFor(s), s.Policy.Fair(), each)
		s.Queue = make([]lease.Waiter, 0, len(requests))
		for _, r := range requests {
			if f.Omit == nil || !f.Omit(r) {
				s.Queue = append(s.Queue, f.Waiter(r))
			}
		}
		plan := Plan{Plan: lease.Schedule(s, now), Exact: f.Depth, Whole: len(requests) >= len(f.Queue)}
		switch {
		case plan.Whole:
			plan.Exact = math.MaxInt
			return plan
		case !slices.ContainsFunc(edges, func(r *lease.Request) bool { return !stuck(plan.Find(r.ID)) }):
			return plan
		}
	}
}

// classesFor tells lanes apart if they have turns or limits, or if one that has jobs queued has a reservation or a booking.
func (x *Index) classesFor(s lease.Snapshot) map[likeness]Line {
	reserved := func(h lease.Held) bool { return !h.Kind.Kept() && len(x.lanes[h.Lane]) > 0 }
	booked := func(b lease.Booking) bool { return len(x.lanes[b.Lane]) > 0 }
	if s.Policy.Fair() || len(s.Policy.Lanes) > 0 || slices.ContainsFunc(s.Bookings, booked) || slices.ContainsFunc(s.Holds, reserved) {
		return x.byLane
	}
	return x.classes
}

// stuck is true of a wait after which there is nothing left for a request like it.
func stuck(w *lease.Wait) bool {
	return w != nil && (w.Cause == lease.Taken || w.Cause == lease.Limited || w.Cause == lease.Impossible)
}

// choose takes so many of each class that could use a grant. edges are the last two of each class that has more.
// One would not do: the first that waits is pledged its share of a limit, which the second then meets.
func (x *Index) choose(f Front, classes map[likeness]Line, fair bool, each int) (requests, edges Line) {
	requests = slices.Concat(f.Queue.First(max(shortQueue, f.Depth)), f.Also)
	if len(f.Queue) > max(shortQueue, f.Depth) {
		for _, r := range x.waiters {
			if r.Granter() == f.Box {
				requests = append(requests, r)
			}
		}
		for _, class := range classes {
			if !slices.Contains(class[0].Queues(), f.Box) {
				continue
			}
			// In fair turns, any class may be the one that fills the first positions.
			if fair {
				requests = append(requests, class.First(f.Depth)...)
			}
			front, more := f.frontOf(class, each)
			requests = append(requests, front...)
			if more {
				edges = append(edges, front[each-2:]...)
			}
		}
	}
	slices.SortFunc(requests, (*lease.Request).Compare)
	return slices.CompactFunc(requests, func(a, b *lease.Request) bool { return a.ID == b.ID }), edges
}

func (f Front) frontOf(class Line, n int) (front Line, more bool) {
	// These get no card yet, but a box may have to fetch them.
	if deferred(class[0]) {
		return class.First(n), false
	}
	for _, r := range class {
		if len(front) == n {
			return front, true
		}
		if f.Waiter(r).Presence >= lease.Returning {
			front = append(front, r)
		}
	}
	return front, false
}
