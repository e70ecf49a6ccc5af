package lease_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// A month is played in minutes.
const (
	hourly, daily, monthly = 60, 24 * 60, 30 * 24 * 60
	monthCards             = 8
	// A guest takes all of its grace, and restart to get back to where it saved.
	grace, restart = 1, 2
	// idleTime is limits.idle_time, and includes idleWarning.
	idleTime, idleWarning = hourly, 5
	bookedAhead           = 2 * daily
)

func minutes(n int) time.Duration { return time.Duration(n) * time.Minute }

// errand is a request, and what it does with its cards.
type errand struct {
	lease.Request
	sort                 string
	arrives, work, sleep int
	// behindGuests says that it would have been granted on arrival but for guests.
	behindGuests bool

	// These are about its present attempt. wanted counts the minutes for which somebody has waited for its idle card.
	resumes, ends, wanted int
	preempted             bool
}

func monthOfErrands(seed uint64) (errands []*errand) {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most int) int { return least + random.IntN(most-least+1) }
	for minute := range monthly {
		add := func(sort string, cards, work, sleep int) {
			id := lease.HoldID(strconv.Itoa(len(errands)))
			r := lease.Request{ID: id, Kind: lease.JobKind, Box: "box", Lane: string(id), Count: cards, Since: now.Add(minutes(minute)), Order: int64(len(errands))}
			errands = append(errands, &errand{Request: r, sort: sort, arrives: minute, work: work, sleep: sleep})
		}
		if random.IntN(30*hourly) == 0 {
			for range between(20, 60) {
				add("sweep", 1, between(hourly, 6*hourly), 0)
			}
		}
		if random.IntN(8*hourly) == 0 {
			add("notebook", 1, between(30, 2*hourly), between(2*hourly, daily))
		}
		if random.IntN(12*hourly) == 0 {
			add("urgent", 1<<random.IntN(3), between(30, 4*hourly), 0)
		}
		if minute%(84*hourly) == bookedAhead {
			add("booking", 4, between(4*hourly, 8*hourly), 0)
		}
	}
	return errands
}

// monthRules say what is in use. Guests save every so many minutes or, if that is zero, when they are warned.
type monthRules struct {
	name       string
	sharing    bool
	checkpoint int
}

type month struct {
	monthRules
	lease.Snapshot
	minute  int
	errands map[lease.HoldID]*errand
	plan    lease.Plan
	// queued and useful have, for each minute, whether anybody waited and how many cards did work that was kept.
	queued [monthly]bool
	useful [monthly]int
	// These are in minutes.
	lost, sweepWork, behindGuests int
	waits                         map[string][]int
}

func (m *month) now() time.Time { return now.Add(minutes(m.minute)) }

func (m *month) book(e *errand) {
	b := lease.Booking{ID: e.ID, Lane: e.Lane, From: e.Since, Until: e.Since.Add(minutes(e.work))}
	for i := range e.Count {
		b.Cards = append(b.Cards, m.Slots[i].Card)
	}
	m.Bookings = append(m.Bookings, b)
}

func (m *month) arrive(e *errand) {
	switch {
	case e.sort == "sweep":
		e.Preemptible, e.Imposed.SaveTime = m.sharing, minutes(grace)
		m.sweepWork += e.work
	case e.sort == "urgent":
		e.Priority, e.Timeout = 1, minutes(e.work*3/2)
	case e.sort == "booking" && m.sharing:
		e.Request = m.Bookings[slices.IndexFunc(m.Bookings, func(b lease.Booking) bool { return b.ID == e.ID })].Request("box", m.now())
	case e.sort == "booking":
		e.Priority, e.Kind, e.For = 1, lease.Reservation, minutes(e.work)
	}
	m.errands[e.ID] = e
	m.Queue = append(m.Queue, lease.Waiter{Request: e.Request, Presence: lease.Present})
	if e.sort == "urgent" {
		var guests []lease.HoldID
		for _, h := range m.Holds {
			if h.Preemptible {
				guests = append(guests, h.ID)
			}
		}
		e.behindGuests = len(guests) > 0 && grantedWithout(m.Snapshot, guests, e.ID, m.now())
	}
}

func (m *month) dequeue(e *errand) {
	m.Queue = slices.DeleteFunc(m.Queue, func(w lease.Waiter) bool { return w.ID == e.ID })
	m.Bookings = slices.DeleteFunc(m.Bookings, func(b lease.Booking) bool { return b.ID == e.ID })
	m.waits[e.sort] = append(m.waits[e.sort], m.minute-e.arrives)
	if e.behindGuests {
		m.behindGuests = max(m.behindGuests, m.minute-e.arrives)
	}
}

func (m *month) start(h lease.Hold) {
	e := m.errands[h.ID]
	m.dequeue(e)
	m.Holds = append(m.Holds, lease.Held{Hold: h, Judgement: lease.Alive.Because("seen")})
	e.resumes = m.minute
	if e.preempted {
		e.resumes += restart
	}
	if h.Booked() {
		e.work -= m.minute - e.arrives
	}
	e.ends, e.preempted = e.resumes+e.work+e.sleep, false
}

// settle makes one grant from each plan, as a coordinator does.
func (m *month) settle() {
	for i := range m.Slots {
		m.Slots[i].Reading.Began, m.Slots[i].Reading.Taken = m.now(), m.now()
	}
	for m.plan = lease.Schedule(m.Snapshot, m.now()); len(m.plan.Grants) > 0; m.plan = lease.Schedule(m.Snapshot, m.now()) {
		m.start(m.plan.Grants[0])
	}
	for _, p := range m.plan.Preemptions {
		i := slices.IndexFunc(m.Holds, func(h lease.Held) bool { return h.ID == p.Hold })
		m.Holds[i].Eviction = lease.Eviction{Cause: lease.Preempted, At: m.now()}
		e := m.errands[p.Hold]
		e.ends, e.preempted = m.minute+grace, true
	}
}

// leaves reports whether a hold ends in this minute, and if so counts its work.
func (m *month) leaves(h lease.Held) bool {
	e := m.errands[h.ID]
	if m.sharing && m.minute-e.resumes-e.work >= idleTime-idleWarning && m.plan.Wanted(h.Hold) {
		e.wanted++
	} else {
		e.wanted = 0
	}
	if m.minute < e.ends && e.wanted <= idleWarning {
		return false
	}
	kept := e.work
	if e.preempted {
		kept = max(0, m.minute-grace-e.resumes)
		kept -= kept % max(m.checkpoint, 1)
		m.Queue = append(m.Queue, lease.Waiter{Request: e.Request, Presence: lease.Present})
	}
	if e.sort == "sweep" {
		m.lost += int(m.now().Sub(h.Granted).Minutes()) - kept
	}
	for minute := e.resumes; minute < min(e.resumes+kept, monthly); minute++ {
		m.useful[minute] += len(h.Cards)
	}
	e.work -= kept
	return true
}

// missBooking drops one whose window has closed, and reports whether there was one.
func (m *month) missBooking() bool {
	if len(m.Bookings) == 0 || m.now().Before(m.Bookings[0].Until) {
		return false
	}
	m.dequeue(m.errands[m.Bookings[0].ID])
	return true
}

// playMonth plays on until all that has arrived in the month has run.
func playMonth(seed uint64, rules monthRules) *month {
	m := &month{monthRules: rules, errands: map[lease.HoldID]*errand{}, waits: map[string][]int{}}
	m.Slots = newSimulation(monthCards, lease.Policy{}).Slots
	arriving, booking := map[int][]*errand{}, map[int]*errand{}
	for _, e := range monthOfErrands(seed) {
		arriving[e.arrives] = append(arriving[e.arrives], e)
		if e.sort == "booking" && m.sharing {
			booking[e.arrives-bookedAhead] = e
		}
	}
	for ; m.minute < monthly || len(m.Queue)+len(m.Holds) > 0; m.minute++ {
		held := len(m.Holds)
		m.Holds = slices.DeleteFunc(m.Holds, m.leaves)
		if e := booking[m.minute]; e != nil {
			m.book(e)
		}
		for _, e := range arriving[m.minute] {
			m.arrive(e)
		}
		if m.missBooking() || len(m.Holds) < held || len(arriving[m.minute]) > 0 {
			m.settle()
		}
		if m.minute < monthly {
			m.queued[m.minute] = len(m.Queue) > 0
		}
	}
	return m
}

func monthFigures(seeds uint64, rules monthRules) map[string]float64 {
	var useful, queued, lost, sweepWork, behindGuests int
	waits := map[string][]int{}
	for seed := range seeds {
		m := playMonth(seed+1, rules)
		for minute, cards := range m.useful {
			if m.queued[minute] {
				useful, queued = useful+cards, queued+monthCards
			}
		}
		for sort, some := range m.waits {
			waits[sort] = append(waits[sort], some...)
		}
		lost, sweepWork, behindGuests = lost+m.lost, sweepWork+m.sweepWork, max(behindGuests, m.behindGuests)
	}
	figures := map[string]float64{
		"%-useful": 100 * float64(useful) / float64(queued), "%-of-sweeps-lost": 100 * float64(lost) / float64(sweepWork),
		"longest-behind-guests-s": minutes(behindGuests).Seconds(),
	}
	for _, sort := range []string{"urgent", "booking", "notebook"} {
		slices.Sort(waits[sort])
		figures[fmt.Sprintf("p95-%s-min", sort)] = float64(waits[sort][len(waits[sort])*95/100])
	}
	return figures
}

// BenchmarkMonth reports simulated figures, over ten seeds together. Its own speed means nothing.
func BenchmarkMonth(b *testing.B) {
	seeds := uint64(10)
	if testing.Short() {
		seeds = 1
	}
	for _, rules := range []monthRules{{"released", false, 0}, {"saving when warned", true, 0}, {"saving every 30m", true, 30}} {
		b.Run(rules.name, func(b *testing.B) {
			var figures map[string]float64
			for b.Loop() {
				figures = monthFigures(seeds, rules)
			}
			for unit, figure := range figures {
				b.ReportMetric(figure, unit)
			}
		})
	}
}
