package lease_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
)

// mixedBox has two NVLink pairs, of A100s and of 4090s, two A10s with no such link, 8 cores and 64 GiB of RAM.
func mixedBox(policy lease.Policy) *simulation {
	s := newSimulation(0, policy)
	s.Slots = layout{models: []string{"A100", "4090", "A100", "4090", "A10", "A10"}, perSwitch: 2, crossed: true}.slots()
	s.Cores, s.RAM, s.CoreSet = 8, 64<<10, "0-7"
	return s
}

// drawRequest takes one of each list of choices. It runs for at most half an hour.
func drawRequest(random *rand.Rand, lists ...[]string) (r lease.Request, length time.Duration) {
	line := "wait -"
	for _, choices := range append(lists, []string{"user=ana", "user=bob", "user=cy"}, []string{"", "timeout=5m", "timeout=30m"}) {
		line += " " + choices[random.IntN(len(choices))]
	}
	r, length = parseWaiter(strings.Fields(line), 0).Request, time.Duration(1+random.IntN(30))*time.Minute
	if r.Timeout > 0 {
		length = min(length, r.Timeout)
	}
	return r, length
}

var (
	anyCards = []string{
		"", "mem=8", "gpus=2", "gpus=3", "gpu=2", "cardless", "model=a100", "model=a10 mem=8", "model=a10,4090 gpus=3",
		"min=40", "min=24 gpus=2", "gpus=2 linked", "gpus=2 linked model=a100 mem=20", "all model=a10",
	}
	anyResources = []string{"", "", "cpus=1", "cpus=3", "cpus=8", "ram=40", "cpus=5 ram=20"}
)

func TestGrantMeetsEveryDemand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := lease.Snapshot{Slots: layouts(t, 6).slots(), Cores: 8, RAM: 64 << 10, CoreSet: "0-7"}
		drained := card(pick(t, "none", "0", "3"))
		s.DrainedCards = map[lease.CardKey]lease.Explanation{drained.Key: {Reason: "it is hot"}}
		for _, cards := range []string{"1", "2,4", "5"} {
			if hold := pick(t, "", "", "left=1h", "deadline=1h lane=x", "deadline=1h lane=x cpus=2"); hold != "" {
				s.Holds = append(s.Holds, parseHold(strings.Fields(fmt.Sprintf("hold h%s %s %s", cards, cards, hold))))
			}
		}
		for i := range rapid.IntRange(1, 5).Draw(t, "waiters") {
			s.Queue = append(s.Queue, parseWaiter(strings.Fields(fmt.Sprintf("wait w%d %s %s %s", i, pick(t, anyCards...), pick(t, anyResources...), pick(t, "", "lane=x", "timeout=5m"))), i))
		}
		plan := lease.Schedule(s, now)
		for _, h := range plan.Grants {
			got := slotsOf(s.Slots, h.Cards)
			if len(got) != h.Needs() || h.Linked && qualityOf(got).islands != 1 || h.Covers(drained) || len(h.Cores.List()) != h.CPUs {
				t.Fatalf("%s is granted %s and the cores %q", h.ID, lease.CardIDs(h.Cards), h.Cores)
			}
			for _, slot := range s.Slots {
				suits := suits(h.Request, slot)
				if h.Covers(slot.Card) && !suits || h.All && suits && slot.Card.Key != drained.Key && !h.Covers(slot.Card) {
					t.Fatalf("%s is granted %s, which is wrong about %s", h.ID, lease.CardIDs(h.Cards), slot.Card.ID())
				}
			}
		}
		for _, w := range plan.Waits {
			if start := plan.Start(w); plan.Explain(w).Reason == "" || !start.IsZero() && start.Before(now) {
				t.Fatalf("%s waits until %v, because %q", w.Request.ID, start, plan.Explain(w).Reason)
			}
		}
	})
}

func suits(r lease.Request, slot lease.Slot) bool {
	return (r.Model == "" || slices.Contains(strings.Split(r.Model, ","), strings.ToLower(slot.Card.Name))) && slot.Reading.Size() >= r.MinMemory
}

func TestNoCoreOrRAMIsOvercommitted(t *testing.T) {
	simulate(t, func(t *rapid.T, random *rand.Rand) {
		s := mixedBox(policies(t))
		s.observe = func(plan lease.Plan) {
			holds := slices.Clone(plan.Grants)
			for _, h := range s.Holds {
				holds = append(holds, h.Hold)
			}
			var ram lease.MiB
			var cpus int
			cores, parts := map[int]bool{}, map[lease.CardKey]lease.MiB{}
			for _, h := range holds {
				cpus, ram = cpus+h.CPUs, ram+h.RAM
				for _, core := range h.Cores.List() {
					cores[core] = true
				}
				for _, slot := range slotsOf(s.Slots, h.Cards) {
					parts[slot.Card.Key] += cmp.Or(h.Portion, *slot.Reading.Total)
					if parts[slot.Card.Key] > *slot.Reading.Total {
						t.Fatalf("%s is overcommitted", slot.Card.ID())
					}
				}
			}
			if cpus > s.Cores || ram > s.RAM || len(cores) != cpus {
				t.Fatalf("the holds have %s of RAM and %d cores, of which %d differ", ram, cpus, len(cores))
			}
		}
		for range 40 {
			s.arrive(drawRequest(random, anyCards, anyResources))
			s.pass(time.Duration(random.IntN(10)) * time.Minute)
		}
		if s.pass(48 * time.Hour); len(s.Queue) > 0 {
			t.Fatalf("%s waits on an idle box", s.Queue[0].ID)
		}
	})
}

func TestChoosyRequestHoldsUpNoCardThatItCouldNotUse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := mixedBox(lease.Policy{}).Snapshot
		// Each demand, and the cards that it has no use for.
		demand, others, _ := strings.Cut(pick(t, "model=a100:1 3 4 5", "model=a100 gpus=2:1 3 4 5", "min=40 gpus=2 mem=8:1 3 4 5", "gpus=2 linked:4 5", "all model=a10:0 1 2 3"), ":")
		for _, slot := range s.Slots {
			if hold := pick(t, "", "user=bob", "left=1h", "mem=20"); hold != "" && !strings.Contains(others, slot.Card.Index) {
				s.Holds = append(s.Holds, parseHold(words{"hold", "h" + slot.Card.Index, slot.Card.Index, hold}))
			}
		}
		for i := range rapid.IntRange(1, 3).Draw(t, "choosy") {
			s.Queue = append(s.Queue, parseWaiter(strings.Fields(fmt.Sprintf("wait choosy%d %s %s", i, demand, pick(t, anyResources...))), i))
		}
		for index := range strings.FieldsSeq(others) {
			s.Queue = append(s.Queue, parseWaiter(words{"wait", "plain" + index, pick(t, "", "gpu="+index)}, len(s.Queue)))
		}
		plan := lease.Schedule(s, now)
		for _, w := range plan.Waits {
			taken := func(h lease.Hold) bool {
				return strings.HasPrefix(string(h.ID), "plain") && slices.Equal(w.Request.Named, []lease.CardKey{h.Cards[0].Key})
			}
			if strings.HasPrefix(string(w.Request.ID), "plain") && !slices.ContainsFunc(plan.Grants, taken) {
				t.Fatalf("%s waits: %s", w.Request.ID, plan.Explain(w).Reason)
			}
		}
	})
}

func TestNoFloodStarvesADemandingRequest(t *testing.T) {
	for name, flood := range map[string][][]string{
		"any card": {{"", "", "mem=4"}},
		"cores":    {{"", "model=a10"}, {"cpus=1", "cpus=3", "ram=20"}},
		"no card":  {{"cardless"}, {"", "cpus=1", "cpus=3", "ram=20"}},
		"anything": {anyCards, anyResources},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *rapid.T, random *rand.Rand) {
				s := mixedBox(policies(t))
				fill := func(length int) {
					for len(s.Queue) < length {
						s.arrive(drawRequest(random, flood...))
					}
				}
				fill(2)
				var early []lease.HoldID
				for range 3 {
					early = append(early, s.arrive(drawRequest(random, anyCards, anyResources)))
				}
				// Five requests in a row take 150 minutes.
				for deadline := s.now.Add(24 * time.Hour); slices.ContainsFunc(early, s.waits); s.pass(5 * time.Minute) {
					if fill(12); s.now.After(deadline) {
						plan := lease.Schedule(s.Snapshot, s.now)
						w := plan.Find(early[slices.IndexFunc(early, s.waits)])
						t.Fatalf("%+v starves: %s", w.Request, plan.Explain(*w).Reason)
					}
				}
			})
		})
	}
}
