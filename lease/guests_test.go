package lease_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
)

func TestImpose(t *testing.T) {
	all := func(span time.Duration) lease.TimeLimits { return lease.TimeLimits{{Span: span}} }
	usual := []lease.Times{{Default: all(time.Hour), Max: all(4 * time.Hour), Idle: all(time.Minute), SaveTime: time.Second}}
	named := []lease.Times{{Default: lease.TimeLimits{{Span: time.Hour}, {User: "bob", Span: 2 * time.Hour}, {Lane: "free"}}}}
	idle, both := lease.Imposed{IdleTime: time.Minute}, lease.Imposed{IdleTime: time.Minute, Timeout: true}
	for _, c := range []struct {
		name, request string
		boxes         []lease.Times
		timeout       time.Duration
		imposed       lease.Imposed
		refused       bool
	}{
		{name: "no policy", boxes: []lease.Times{{}}},
		{name: "the default", boxes: usual, timeout: time.Hour, imposed: both},
		{name: "its own limit", request: "timeout=4h", boxes: usual, timeout: 4 * time.Hour, imposed: idle},
		{name: "too long a limit", request: "timeout=5h", boxes: usual, refused: true},
		{name: "a reservation", request: "for=2h", boxes: usual, imposed: idle},
		{name: "too long a reservation", request: "for=5h", boxes: usual, refused: true},
		{name: "an adopted process", request: "pid", boxes: usual, imposed: idle},
		{name: "no card", request: "cardless", boxes: usual},
		{name: "a guest", request: "guest", boxes: append([]lease.Times{{SaveTime: time.Hour}}, usual...), imposed: lease.Imposed{SaveTime: time.Hour}},
		{name: "only a maximum", boxes: []lease.Times{{Max: all(time.Hour)}}, timeout: time.Hour, imposed: lease.Imposed{Timeout: true}},
		{name: "the strictest box", boxes: append([]lease.Times{{}, {Max: all(time.Minute)}}, usual...), timeout: time.Minute, imposed: both},
		{name: "a user's default", request: "user=bob", boxes: named, timeout: 2 * time.Hour, imposed: lease.Imposed{Timeout: true}},
		{name: "a lane with no limit", request: "user=bob lane=free", boxes: named},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := parseWaiter(strings.Fields("wait w "+c.request), 0).Request
			refusal := lease.Impose(&r, c.boxes)
			if c.refused != (refusal != "") {
				t.Fatalf("the refusal is %q", refusal)
			}
			if !c.refused && (r.Timeout != c.timeout || r.Imposed != c.imposed) {
				t.Errorf("got %v and %+v, want %v and %+v", r.Timeout, r.Imposed, c.timeout, c.imposed)
			}
		})
	}
}

// crowdedBox has guests and other holders, whole and in shares, and perhaps a booking.
func crowdedBox(t *rapid.T) (s lease.Snapshot) {
	s.Cores, s.Policy.Times.MinRuntime = 8, rapid.SampledFrom([]time.Duration{0, 0, 10 * time.Minute}).Draw(t, "immunity")
	cards := rapid.IntRange(1, 4).Draw(t, "cards")
	for i := range cards {
		s.Slots = append(s.Slots, parseSlot(words{"card", strconv.Itoa(i), "size=24", pick(t, "", "", "", "", "fault", "uses=outside:6", "probed=1h")}))
		portions := rapid.SampledFrom([][]string{nil, {""}, {""}, {"mem=8"}, {"mem=8", "mem=8"}}).Draw(t, "portions")
		for j, portion := range portions {
			s.Holds = append(s.Holds, parseHold(words{
				"hold", fmt.Sprint("h", i, j), strconv.Itoa(i), portion, pick(t, "guest", "guest", ""),
				pick(t, "", "", "", "age=1m", "age=1h", "left=1h", "undecidable"), pick(t, "", "cpus=1"),
			}))
		}
	}
	if opens := pick(t, "", "", "opens=30m", "opens=-1s"); opens != "" {
		book(&s, parseBooking(words{"book", "booked", "0", opens, "for=1h"}))
	}
	return s
}

func anyWaiter(t *rapid.T, order int) lease.Waiter {
	return parseWaiter(words{
		"wait", fmt.Sprint("w", order), pick(t, "", "", "gpus=2", "gpus=3", "gpu=0"), pick(t, "", "", "mem=8", "mem=20"), pick(t, "", "", "cpus=6"),
		pick(t, "", "", "timeout=10m", "timeout=29m", "timeout=59m", "for=20m"), pick(t, "", "", "", "", "guest", "nowait", "stopped", "returning"),
	}, order)
}

func TestOnlyGuestsAreEndedAndOnlyGuestsRunIntoABooking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := crowdedBox(t)
		for i := range rapid.IntRange(1, 5).Draw(t, "waiters") {
			s.Queue = append(s.Queue, anyWaiter(t, i))
		}
		plan := lease.Schedule(s, now)
		named := map[lease.HoldID]bool{}
		for _, p := range plan.Preemptions {
			h := s.Holds[slices.IndexFunc(s.Holds, func(h lease.Held) bool { return h.ID == p.Hold })]
			young := now.Sub(h.Granted) < s.Policy.Times.MinRuntime
			if !h.Preemptible || young || h.Judgement.Verdict != lease.Alive || named[h.ID] || p.For.Preemptible || p.For.NoWait {
				t.Fatalf("%s is ended for %s", h.ID, p.For.ID)
			}
			named[h.ID] = true
		}
		for _, h := range plan.Grants {
			length := max(h.For, h.Timeout+h.Grace)
			for _, b := range s.Bookings {
				inWindow := length == 0 || now.Add(length).After(b.From)
				if inWindow && !h.Preemptible && h.ID != b.ID && slices.ContainsFunc(h.Cards, b.Covers) {
					t.Fatalf("%s runs into the booking", h.ID)
				}
			}
		}
	})
}

// grantedWithout reports whether a request is granted at a time, once some holders have gone and the cards have been probed.
func grantedWithout(s lease.Snapshot, gone []lease.HoldID, id lease.HoldID, at time.Time) bool {
	s.Holds = slices.DeleteFunc(slices.Clone(s.Holds), func(h lease.Held) bool { return slices.Contains(gone, h.ID) })
	s.Slots = slices.Clone(s.Slots)
	for i := range s.Slots {
		s.Slots[i].Reading.Began, s.Slots[i].Reading.Taken = at, at
	}
	return slices.ContainsFunc(lease.Schedule(s, at).Grants, func(h lease.Hold) bool { return h.ID == id })
}

func TestPreemptionMakesItsWaiterFitAndEndsNobodyInVain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := crowdedBox(t)
		if len(s.Queue) == 0 {
			s.Queue = append(s.Queue, anyWaiter(t, 0))
		}
		var victims []lease.HoldID
		for _, p := range lease.Schedule(s, now).Preemptions {
			victims = append(victims, p.Hold)
		}
		waiter, saved := s.Queue[0].ID, now.Add(time.Minute)
		if len(victims) > 0 && !grantedWithout(s, victims, waiter, saved) {
			t.Fatalf("%s does not fit once %v have gone", waiter, victims)
		}
		for i, victim := range victims {
			if grantedWithout(s, slices.Delete(slices.Clone(victims), i, i+1), waiter, saved) {
				t.Fatalf("%s of %v could be spared", victim, victims)
			}
		}
	})
}

// preempt has the guests that a plan names take all of their grace, and then queue again with their whole lengths.
func (s *simulation) preempt(plan lease.Plan) {
	for _, p := range plan.Preemptions {
		h := &s.Holds[slices.IndexFunc(s.Holds, func(h lease.Held) bool { return h.ID == p.Hold })]
		h.Eviction = lease.Eviction{Cause: lease.Preempted, At: s.now}
		again, length := h.Request, s.lengths[h.ID]
		again.ID += "+"
		s.lengths[h.ID] = min(length, s.now.Sub(h.Granted)+h.Imposed.SaveTime)
		s.Queue, s.lengths[again.ID] = append(s.Queue, lease.Waiter{Request: again, Presence: lease.Present}), length
	}
}

func asGuest(r lease.Request) lease.Request {
	r.Preemptible, r.Imposed.SaveTime = true, time.Minute
	return r
}

func TestGuestsStarveNobodyAndPreemptionsDoNotLoop(t *testing.T) {
	simulate(t, func(t *rapid.T, random *rand.Rand) {
		s := newSimulation(4, policies(t))
		s.Policy.Times.MinRuntime = rapid.SampledFrom([]time.Duration{0, 5 * time.Minute}).Draw(t, "immunity")
		// Four cards have room for 24 of the smallest shares.
		const mostGuests = 24
		ended, served := 0, map[lease.HoldID]bool{}
		s.observe = func(plan lease.Plan) {
			if len(plan.Grants) == 0 {
				s.preempt(plan)
				ended += len(plan.Preemptions)
			} else if !plan.Grants[0].Preemptible {
				ended, served[plan.Grants[0].ID] = 0, true
			}
			if ended > mostGuests {
				t.Fatalf("%d guests have been ended, and nobody has been served", ended)
			}
		}
		// Eight requests in a row take 4h, and each may wait 6m for guests.
		const requests = 8
		var others []lease.HoldID
		for deadline := s.now.Add(6 * time.Hour); len(served) < requests; s.pass(3 * time.Minute) {
			for len(s.Queue) < 6+len(others)-len(served) {
				r, _ := anyRequest(random)
				r.Timeout, r.Priority = 0, 1
				s.arrive(asGuest(r), week)
			}
			if len(others) < requests {
				others = append(others, s.arrive(anyRequest(random)))
			}
			if s.now.After(deadline) {
				t.Fatalf("%s starves", others[slices.IndexFunc(others, s.waits)])
			}
		}
	})
}

func TestNarrowGuestsDoNotStarveAWideOne(t *testing.T) {
	simulate(t, func(t *rapid.T, random *rand.Rand) {
		s := newSimulation(4, policies(t))
		flood := func() {
			for len(s.Queue) < 6 {
				r, length := anyRequest(random)
				r.Count, r.Named = 1, nil
				s.arrive(asGuest(r), length)
			}
		}
		flood()
		wide := s.arrive(asGuest(parseWaiter(words{"wait", "wide", "gpus=4"}, 0).Request), time.Hour)
		for deadline := s.now.Add(12 * time.Hour); s.waits(wide); s.pass(5 * time.Minute) {
			flood()
			if s.now.After(deadline) {
				t.Fatal("it starves")
			}
		}
	})
}
