package lease_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
)

func TestMain(m *testing.M) {
	// The command line can still choose another seed.
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000")
	// Bookings are shown in local time.
	time.Local = time.UTC
	os.Exit(m.Run())
}

func pick(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }

func snapshots(t *rapid.T) (s lease.Snapshot) {
	cards := rapid.IntRange(1, 4).Draw(t, "cards")
	anyCard := func() string { return strconv.Itoa(rapid.IntRange(0, cards-1).Draw(t, "card")) }
	lane := func() string { return pick(t, "lane=x", "lane=y") + " " + pick(t, "user=ana", "user=bob") }
	for i := range cards {
		s.Slots = append(s.Slots, parseSlot(strings.Fields(fmt.Sprintf("card %d %s %s", i, pick(t, "", "", "fault", "use=-", "memory=5000"), pick(t, "", "", "probed=5s")))))
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "holds") {
		s.Holds = append(s.Holds, parseHold(strings.Fields(fmt.Sprintf("hold h%d %s %s %s", i, anyCard(), lane(), pick(t, "", "undecidable", "dead", "pid", "deadline=1h", "deadline=-1m")))))
	}
	for i := range rapid.IntRange(0, 8).Draw(t, "waiters") {
		s.Queue = append(s.Queue, parseWaiter(strings.Fields(fmt.Sprintf("wait w%d %s %s %s %s", i, lane(), pick(t, "", "", "gpus=2", "gpus=3", "gpu="+anyCard()),
			pick(t, "", "", "", "stopped", "absent", "returning"), pick(t, "", "", "despite", "priority=1", "for=1h"))), i))
	}
	return s
}

func TestNoCardIsEverBookedTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := snapshots(t)
		plan := lease.Schedule(s, now)
		for i, grant := range plan.Grants {
			for _, h := range s.Holds {
				// The one exception is a run in its own lane's reservation.
				own := grant.Kind == lease.Run && h.User == grant.User && h.Lane == grant.Lane && h.Timed() && !h.Overdue(now)
				if !own && slices.ContainsFunc(grant.Cards, h.Covers) {
					t.Fatalf("%s is granted a card of %s", grant.ID, h.ID)
				}
			}
			for _, earlier := range plan.Grants[:i] {
				if own := earlier.Timed() && earlier.User == grant.User && earlier.Lane == grant.Lane; !own && slices.ContainsFunc(grant.Cards, earlier.Covers) {
					t.Fatalf("%s and %s are granted one card", earlier.ID, grant.ID)
				}
			}
		}
	})
}

func TestGrantsAreWholeAndOnlyOfUsableCards(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := snapshots(t)
		plan := lease.Schedule(s, now)
		if len(plan.Grants)+len(plan.Waits) != len(s.Queue) {
			t.Fatal("a request is lost or doubled")
		}
		for _, grant := range plan.Grants {
			waiter := s.Queue[grant.Order]
			if waiter.Presence != lease.Present || len(grant.Cards) != waiter.Needs() || len(waiter.Named) > 0 && grant.Cards[0].Key != waiter.Named[0] {
				t.Fatalf("%s is granted %s", grant.ID, lease.CardIDs(grant.Cards))
			}
			for _, slot := range s.Slots {
				r := slot.Reading
				busy, old := len(r.Uses) > 0 || r.Unexplained > 0, now.Sub(r.Taken) > lease.ProbeLife
				if grant.Covers(slot.Card) && (r.Fault != "" || grant.Parent == "" && (old || busy && !grant.DespiteBusy)) {
					t.Fatalf("%s is granted %s, which is not known to be usable", grant.ID, slot.Card.ID())
				}
			}
		}
	})
}

func TestOneProcessCanUseAllTheCardsOfAGrant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s lease.Snapshot
		for i := range rapid.IntRange(2, 6).Draw(t, "cards") {
			s.Slots = append(s.Slots, parseSlot(strings.Fields(fmt.Sprintf("card %d size=24 %s", i, pick(t, "", "slice=9", "slice=9 group=x", "slice=9 group=y")))))
			if hold := pick(t, "", "", "", "user=bob", "deadline=1h lane=x"); hold != "" {
				s.Holds = append(s.Holds, parseHold(strings.Fields(fmt.Sprintf("hold h%d %d %s", i, i, hold))))
			}
		}
		for i := range rapid.IntRange(1, 3).Draw(t, "waiters") {
			s.Queue = append(s.Queue, parseWaiter(strings.Fields(fmt.Sprintf("wait w%d %s %s", i, pick(t, "", "gpus=2", "gpus=3"), pick(t, "", "mem=8", "lane=x"))), i))
		}
		for _, grant := range lease.Schedule(s, now).Grants {
			got := slices.DeleteFunc(slices.Clone(s.Slots), func(slot lease.Slot) bool { return !grant.Covers(slot.Card) })
			for i, a := range got {
				for _, b := range got[:i] {
					if a.Card.Parent != b.Card.Parent || a.Reading.Group != "" && a.Reading.Group == b.Reading.Group {
						t.Fatalf("%s is granted %s and %s", grant.ID, a.Card.ID(), b.Card.ID())
					}
				}
			}
		}
	})
}

func TestVerdictsAndListOrderChangeNoDecision(t *testing.T) {
	decisions := func(s lease.Snapshot) string {
		plan := lease.Schedule(s, now)
		return fmt.Sprint(plan.Grants, plan.Expired, plan.Probe)
	}
	rapid.Check(t, func(t *rapid.T) {
		s := snapshots(t)
		other := lease.Snapshot{Slots: s.Slots, Holds: rapid.Permutation(s.Holds).Draw(t, "holds"), Queue: rapid.Permutation(s.Queue).Draw(t, "queue")}
		for i := range other.Holds {
			other.Holds[i].Judgement = lease.Judgement{}
		}
		if decisions(s) != decisions(other) {
			t.Fatalf("%s\ndiffers from\n%s", decisions(s), decisions(other))
		}
	})
}

func TestNewcomerNeverDisplacesAnEarlierRequest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := snapshots(t)
		before := lease.Schedule(s, now).Grants
		s.Queue = append(s.Queue, parseWaiter(strings.Fields("wait late "+pick(t, "", "gpus=2", "gpu=0", "despite")), len(s.Queue)))
		after := slices.DeleteFunc(lease.Schedule(s, now).Grants, func(h lease.Hold) bool { return h.ID == "late" })
		if fmt.Sprint(before) != fmt.Sprint(after) {
			t.Fatalf("%v became %v", before, after)
		}
	})
}

func TestEveryoneIsServedInTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := lease.Snapshot{Slots: []lease.Slot{parseSlot(words{"card", "0"}), parseSlot(words{"card", "1"}), parseSlot(words{"card", "2"})}}
		arrive := func(id string, order int) {
			s.Queue = append(s.Queue, parseWaiter(words{"wait", id, pick(t, "", "gpus=2", "gpus=3", "gpu=0", "gpu=1,2")}, order))
		}
		for i := range 4 {
			arrive(fmt.Sprint("early", i), i)
		}
		// Newcomers keep coming, and the oldest hold ends in each round.
		for round := range 16 {
			arrive(fmt.Sprint("late", round), 100+round)
			for _, grant := range lease.Schedule(s, now).Grants {
				s.Holds = append(s.Holds, lease.Held{Hold: grant})
				s.Queue = slices.DeleteFunc(s.Queue, func(w lease.Waiter) bool { return w.ID == grant.ID })
			}
			s.Holds = s.Holds[1:]
		}
		if slices.ContainsFunc(s.Queue, func(w lease.Waiter) bool { return w.Order < 100 }) {
			t.Fatalf("%s starves", s.Queue[0].ID)
		}
	})
}

func BenchmarkSchedule(b *testing.B) {
	for _, waiters := range []int{10, 1000, 10000} {
		var s lease.Snapshot
		for i := range 8 {
			s.Slots = append(s.Slots, parseSlot(words{"card", strconv.Itoa(i)}))
		}
		for i := range waiters {
			s.Queue = append(s.Queue, parseWaiter(words{"wait", strconv.Itoa(i)}, i*7919%waiters))
		}
		b.Run(fmt.Sprint(waiters, " waiters"), func(b *testing.B) {
			for b.Loop() {
				lease.Schedule(s, now.Add(time.Second))
			}
		})
		for _, holders := range []string{"holders", "guest"} {
			full := s
			for i := range 8 {
				full.Holds = append(full.Holds, parseHold(words{"hold", fmt.Sprint("h", i), strconv.Itoa(i), holders}))
			}
			b.Run(fmt.Sprint(waiters, " waiters behind ", holders), func(b *testing.B) {
				for b.Loop() {
					lease.Schedule(full, now.Add(time.Second))
				}
			})
		}
	}
}
