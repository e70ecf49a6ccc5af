package lease_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
)

// simulation is one box, and a clock that jumps from one arrival or end to the next.
type simulation struct {
	lease.Snapshot
	now      time.Time
	arrivals int
	// lengths is how long each request really runs.
	lengths map[lease.HoldID]time.Duration
	granted []lease.Hold
	// observe sees each plan before it is carried out.
	observe func(lease.Plan)
}

func newSimulation(cards int, policy lease.Policy) *simulation {
	s := &simulation{now: now, lengths: map[lease.HoldID]time.Duration{}, observe: func(lease.Plan) {}}
	s.Policy, s.Ledger = policy, lease.NewLedger(policy.Window)
	for i := range cards {
		s.Slots = append(s.Slots, parseSlot(words{"card", strconv.Itoa(i), "size=24"}))
	}
	return s
}

func (s *simulation) end(h lease.Held) time.Time { return h.Granted.Add(s.lengths[h.ID]) }

func (s *simulation) arrive(r lease.Request, length time.Duration) lease.HoldID {
	s.arrivals++
	r.ID, r.Kind, r.Box, r.Since, r.Order = lease.HoldID(strconv.Itoa(s.arrivals)), lease.JobKind, "box", s.now, int64(s.arrivals)
	s.Queue, s.lengths[r.ID] = append(s.Queue, lease.Waiter{Request: r, Presence: lease.Present}), length
	s.settle()
	return r.ID
}

// settle makes one grant from each plan, as a coordinator does.
func (s *simulation) settle() {
	for i := range s.Slots {
		s.Slots[i].Reading.Began, s.Slots[i].Reading.Taken = s.now, s.now
	}
	for {
		plan := lease.Schedule(s.Snapshot, s.now)
		if s.observe(plan); !slices.ContainsFunc(plan.Grants, func(h lease.Hold) bool { return h.ID == s.Head }) {
			s.Head = plan.Head
		}
		if len(plan.Grants) == 0 {
			return
		}
		h := plan.Grants[0]
		s.Holds, s.granted = append(s.Holds, lease.Held{Hold: h, Judgement: lease.Alive.Because("seen")}), append(s.granted, h)
		s.Queue = slices.DeleteFunc(s.Queue, func(w lease.Waiter) bool { return w.ID == h.ID })
	}
}

// pass lets time go by, and the holds end that are due to.
func (s *simulation) pass(span time.Duration) {
	for until := s.now.Add(span); s.now.Before(until); s.settle() {
		next := until
		var tenures []lease.Tenure
		for _, h := range s.Holds {
			if tenures = append(tenures, h.Tenure(s.end(h))); s.end(h).Before(next) {
				next = s.end(h)
			}
		}
		for stint := range lease.Stints(tenures, s.now, next) {
			s.Ledger.Charge(stint)
		}
		s.now = next
		s.Holds = slices.DeleteFunc(s.Holds, func(h lease.Held) bool { return !s.end(h).After(next) })
	}
}

func (s *simulation) waits(id lease.HoldID) bool {
	return slices.ContainsFunc(s.Queue, func(w lease.Waiter) bool { return w.ID == id })
}

func policies(t *rapid.T) (p lease.Policy) {
	p.Window = rapid.SampledFrom([]time.Duration{0, 2 * time.Hour}).Draw(t, "window")
	p.Users = rapid.SampledFrom([][]lease.Limit{nil, {{Cards: 3}}}).Draw(t, "users")
	p.Lanes = rapid.SampledFrom([][]lease.Limit{nil, nil, {{Cards: 3}}}).Draw(t, "lanes")
	return p
}

// anyRequest is for four cards. It runs for at most half an hour.
func anyRequest(random *rand.Rand) (r lease.Request, length time.Duration) {
	of := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	w := words{"wait", "", of("user=ana", "user=bob", "user=cy"), of("lane=x", "lane=y", fmt.Sprint("lane=", random.Int())),
		of("", "", "gpus=2", "gpus=3", "gpu=0", "gpu=1,2"), of("", "mem=4", "mem=8", "mem=20"), of("", "timeout=5m", "timeout=30m")}
	r = parseWaiter(w, 0).Request
	if length = time.Duration(1+random.IntN(30)) * time.Minute; r.Timeout > 0 {
		length = min(length, r.Timeout)
	}
	return r, length
}

func TestNoCardIsOvercommittedAndNoLimitPassed(t *testing.T) {
	simulate(t, func(t *rapid.T, random *rand.Rand) {
		s := newSimulation(4, policies(t))
		// A process outside dibs has part of card 0.
		s.Slots[0] = parseSlot(words{"card", "0", "size=24", pick(t, "", "uses=outside:6", "uses=unseen:6")})
		s.observe = func(plan lease.Plan) {
			holds, held := slices.Clone(plan.Grants), map[lease.Account]int{}
			for _, h := range s.Holds {
				holds = append(holds, h.Hold)
			}
			for _, slot := range s.Slots {
				committed := *slot.Reading.Used
				for _, h := range holds {
					if h.Covers(slot.Card) {
						committed += cmp.Or(h.Memory, *slot.Reading.Total)
						held[lease.Account{User: h.User.Name}]++
						held[lease.Account{User: h.User.Name, Lane: h.Lane}]++
					}
				}
				if committed > *slot.Reading.Total {
					t.Fatalf("%s of %s is committed", committed, slot.Card.ID())
				}
			}
			for account, cards := range held {
				if limited := account.Lane == "" && s.Policy.Users != nil || account.Lane != "" && s.Policy.Lanes != nil; limited && cards > 3 {
					t.Fatalf("%s has %d cards", account, cards)
				}
			}
		}
		for range 40 {
			s.arrive(anyRequest(random))
			s.pass(time.Duration(random.IntN(10)) * time.Minute)
		}
	})
}

// simulate runs fewer cases than rapid.Check, because each is a long story.
func simulate(t *testing.T, story func(*rapid.T, *rand.Rand)) {
	checks := flag.Lookup("rapid.checks").Value
	usual, _ := strconv.Atoi(checks.String())
	defer func() { _ = checks.Set(strconv.Itoa(usual)) }()
	_ = checks.Set(strconv.Itoa(usual / 20))
	rapid.Check(t, func(t *rapid.T) { story(t, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))) })
}

func TestNobodyStarvesHoweverManyKeepComing(t *testing.T) {
	simulate(t, func(t *rapid.T, random *rand.Rand) {
		s := newSimulation(4, policies(t))
		var early []lease.HoldID
		for range 12 {
			early = append(early, s.arrive(anyRequest(random)))
			s.pass(time.Minute)
		}
		// Twelve requests in a row take 6h. The queue is kept full, with new lanes, and often with what fits into any gap.
		flood := pick(t, "anything", "small shares", "short runs")
		for deadline := s.now.Add(48 * time.Hour); slices.ContainsFunc(early, s.waits); s.pass(5 * time.Minute) {
			for len(s.Queue) < 20 {
				r, length := anyRequest(random)
				if flood != "anything" {
					r.Count, r.Named, r.Memory, r.Timeout = 1, nil, map[string]lease.MiB{"small shares": 4 << 10}[flood], length
				}
				s.arrive(r, length)
			}
			if s.now.After(deadline) {
				t.Fatalf("%s starves", early[slices.IndexFunc(early, s.waits)])
			}
		}
	})
}

func TestNoHeadStartsAfterItsEstimate(t *testing.T) {
	simulate(t, func(t *rapid.T, random *rand.Rand) {
		s := newSimulation(4, lease.Policy{})
		tally := s.followHeads()
		for range 40 {
			s.arrive(anyRequest(random))
			s.pass(time.Duration(random.IntN(10)) * time.Minute)
		}
		s.pass(24 * time.Hour)
		if late, _ := tally(); late > 0 || len(s.Queue) > 0 {
			t.Fatalf("%d heads started late, and %d requests never", late, len(s.Queue))
		}
	})
}

// followHeads notes two times for each head of the queue: its first estimate, and when the holds of that moment really
// leave it enough whole cards. tally counts the heads that were granted after each.
func (s *simulation) followHeads() (tally func() (late, heldUp int)) {
	promised, unhindered := map[lease.HoldID]time.Time{}, map[lease.HoldID]time.Time{}
	s.observe = func(plan lease.Plan) {
		if len(plan.Waits) == 0 || len(plan.Grants) > 0 && plan.Grants[0].Passed == "" {
			return
		}
		head := plan.Waits[0].Request
		if promised[head.ID].IsZero() {
			promised[head.ID] = plan.Start(plan.Waits[0])
		}
		if unhindered[head.ID].IsZero() {
			vacant := make([]time.Time, len(s.Slots))
			for _, h := range s.Holds {
				for _, card := range h.Cards {
					i, _ := strconv.Atoi(card.Index)
					vacant[i] = s.end(h)
				}
			}
			unhindered[head.ID] = slices.SortedFunc(slices.Values(vacant), time.Time.Compare)[head.Needs()-1]
		}
	}
	after := func(times map[lease.HoldID]time.Time) int {
		return len(slices.DeleteFunc(slices.Clone(s.granted), func(h lease.Hold) bool { return times[h.ID].IsZero() || !h.Granted.After(times[h.ID]) }))
	}
	return func() (int, int) { return after(promised), after(unhindered) }
}

func TestFairTurnsSplitTheTimeBetweenUsersAndThenLanes(t *testing.T) {
	s := newSimulation(4, lease.Policy{Window: 24 * time.Hour})
	// Ana came first, has two lanes, and runs longer jobs.
	for _, backlog := range []struct {
		user, lane string
		length     time.Duration
	}{{"ana", "x", time.Hour}, {"ana", "y", 20 * time.Minute}, {"bob", "z", 30 * time.Minute}} {
		for range 100 {
			s.arrive(lease.Request{User: lease.User{Name: backlog.user}, Lane: backlog.lane}, backlog.length)
		}
	}
	s.pass(20 * time.Hour)
	for account, want := range map[lease.Account]float64{{User: "ana"}: 40, {User: "bob"}: 40, {User: "ana", Lane: "x"}: 20, {User: "ana", Lane: "y"}: 20} {
		if got := s.Ledger.Used(account, s.now).Hours(); math.Abs(got-want) > 2 {
			t.Errorf("%s has had %.1f hours, want about %.0f", account, got, want)
		}
	}
}

// outcome is how a mix of jobs fared.
type outcome struct {
	utilisation          float64
	meanWait, p95        time.Duration
	passed, late, heldUp int
}

// runMix plays 1000 jobs of 1, 2 and 4 cards on 8 cards. They come as fast as the cards could serve them if none were ever idle.
// A job's timeout is up to padding times its length. With no padding it has none, which leaves strict order of arrival.
func runMix(seed uint64, padding float64) (o outcome) {
	const jobs, cards = 1000, 8
	random, s := rand.New(rand.NewPCG(seed, 0)), newSimulation(cards, lease.Policy{})
	tally := s.followHeads()
	var work time.Duration
	for range jobs {
		r := lease.Request{Count: []int{1, 1, 1, 1, 1, 2, 2, 2, 4, 4}[random.IntN(10)]}
		// From 5 minutes to 8 hours, evenly on a scale of logarithms: 104 minutes on average, on 1.9 cards.
		length := time.Duration(5 * float64(time.Minute) * math.Pow(96, random.Float64())).Round(time.Second)
		if stretch := 1 + (padding-1)*random.Float64(); padding > 0 {
			r.Timeout, r.Grace = time.Duration(stretch*float64(length)).Round(time.Second), 10*time.Second
		}
		s.arrive(r, length)
		work += time.Duration(r.Count) * length
		s.pass(time.Duration(random.ExpFloat64() * 104 * 1.9 / cards * float64(time.Minute)).Round(time.Second))
	}
	s.pass(365 * 24 * time.Hour)
	var waits []time.Duration
	var last time.Time
	for _, h := range s.granted {
		waits, o.meanWait = append(waits, h.Granted.Sub(h.Since)), o.meanWait+h.Granted.Sub(h.Since)/jobs
		if end := s.end(lease.Held{Hold: h}); end.After(last) {
			last = end
		}
		if h.Passed != "" {
			o.passed++
		}
	}
	slices.Sort(waits)
	o.utilisation, o.p95 = work.Hours()/cards/last.Sub(now).Hours(), waits[jobs*95/100-1]
	o.late, o.heldUp = tally()
	return o
}

func TestBackfillRaisesUtilisationAndNoHeadIsLate(t *testing.T) {
	strict := runMix(1, 0)
	for _, padding := range []float64{1, 3} {
		if o := runMix(1, padding); o.utilisation <= strict.utilisation || o.passed == 0 || o.late > 0 || padding == 1 && o.heldUp > 0 || strict.passed > 0 {
			t.Errorf("with timeouts of up to %v times the length: %+v, and with none: %+v", padding, o, strict)
		}
	}
}

// BenchmarkBackfill reports simulated figures, as means over ten seeds. Its own speed means nothing.
func BenchmarkBackfill(b *testing.B) {
	const seeds = 10
	for _, mix := range []struct {
		name    string
		padding float64
	}{{"strict arrival", 0}, {"exact timeouts", 1}, {"timeouts up to 3x", 3}} {
		b.Run(mix.name, func(b *testing.B) {
			var sum outcome
			for b.Loop() {
				sum = outcome{}
				for seed := range uint64(seeds) {
					o := runMix(seed+1, mix.padding)
					sum = outcome{sum.utilisation + o.utilisation, sum.meanWait + o.meanWait, sum.p95 + o.p95, sum.passed + o.passed, sum.late + o.late, sum.heldUp + o.heldUp}
				}
			}
			b.ReportMetric(100*sum.utilisation/seeds, "%-used")
			b.ReportMetric(sum.meanWait.Hours()/seeds, "mean-wait-h")
			b.ReportMetric(sum.p95.Hours()/seeds, "p95-wait-h")
			b.ReportMetric(float64(sum.passed)/seeds, "backfilled")
			b.ReportMetric(float64(sum.late)/seeds, "heads-late")
			b.ReportMetric(float64(sum.heldUp)/seeds, "heads-held-up")
		})
	}
}
