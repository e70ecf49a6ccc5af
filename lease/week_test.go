package lease_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

const week = 7 * 24 * time.Hour

// mixedLab has 20 cards: 10 A100s in NVLink pairs, 6 4090s and 4 2080s.
func mixedLab() (boxes [][]lease.Slot) {
	pcie := layout{models: []string{"2080", "2080", "4090", "4090", "2080", "2080", "4090", "4090"}, perSwitch: 2, perBridge: 1}
	small := layout{models: []string{"A100", "A100", "4090", "4090"}, perSwitch: 2, perBridge: 1}.slots()
	join(small, lease.NVLink, "0", "1")
	return [][]lease.Slot{layout{models: slices.Repeat([]string{"A100"}, 8), perSwitch: 2, perBridge: 2}.slots(), pcie.slots(), small}
}

// hidden makes all cards look alike, as they do to rules that know no names, sizes or wiring.
func hidden(boxes [][]lease.Slot) [][]lease.Slot {
	for _, slots := range boxes {
		for i := range slots {
			slots[i].Card.Name, slots[i].Reading.Total, slots[i].Wiring = "", nil, lease.Wiring{}
		}
	}
	return boxes
}

// placeByHand does as a careful user who cannot ask for a model. It takes the box where that model is least in demand now.
// If that box has other models too, it names the cards that the fewest hold or wait for.
func (l *lab) placeByHand(r lease.Request, boxes [][]lease.Slot) (placed lease.Request, box lease.BoxID) {
	least := math.Inf(1)
	for i, id := range l.ids {
		cards := lease.Wanted(r, boxes[i])
		if len(cards) < r.Count {
			continue
		}
		claims := map[lease.CardKey]float64{}
		for _, h := range l.boxes[id].Holds {
			for _, c := range h.Cards {
				claims[c.Key]++
			}
		}
		for _, w := range l.waiters(func(r *lease.Request) bool { return len(r.Among) == 1 && r.Among[0] == id }) {
			for _, c := range cards {
				if claims[c.Key] += float64(w.Count) / float64(len(cards)); slices.Contains(w.Named, c.Key) {
					claims[c.Key]++
				}
			}
		}
		slices.SortStableFunc(cards, func(a, b lease.Card) int { return cmp.Compare(claims[a.Key], claims[b.Key]) })
		if busiest := claims[cards[r.Count-1].Key]; busiest < least {
			least, placed, box = busiest, r, id
			placed.Model = ""
			for _, c := range cards[:r.Count] {
				if len(cards) < len(boxes[i]) {
					placed.Named, placed.Count = append(placed.Named, c.Key), 0
				}
			}
		}
	}
	return placed, box
}

// playWeek has jobs arrive for a week, with work for so much of the cards' time, and plays on until all have run.
// Each may run on any box. A quarter need an A100 and a tenth a 4090, and half have a time limit. They take as long on any cards.
func playWeek(seed uint64, load float64, blind, everywhere bool) map[string]float64 {
	random, boxes, seen := rand.New(rand.NewPCG(seed, 0)), mixedLab(), mixedLab()
	if blind {
		seen = hidden(seen)
	}
	l, choosy := newLab(rand.New(rand.NewPCG(seed, 1)), seen...), map[lease.HoldID]bool{}
	l.everywhere = everywhere
	for l.now.Before(now.Add(week)) {
		r, among := lease.Request{Count: []int{1, 1, 1, 1, 1, 2, 2, 2, 4, 4}[random.IntN(10)]}, l.ids
		// From 5 minutes to 8 hours, evenly on a scale of logarithms: 104 minutes on average, on 1.9 cards.
		length := time.Duration(5 * float64(time.Minute) * math.Pow(96, random.Float64())).Round(time.Second)
		if random.IntN(2) == 0 {
			r.Timeout, r.Grace = time.Duration((1+2*random.Float64())*float64(length)), 10*time.Second
		}
		if draw := random.Float64(); draw < 0.25 {
			r.Model = "a100"
		} else if draw < 0.35 {
			r.Model = "4090"
		}
		model := r.Model
		if blind && model != "" {
			among = make([]lease.BoxID, 1)
			r, among[0] = l.placeByHand(r, boxes)
		} else if model != "" {
			// A box that could never serve a job is not among its boxes.
			among = slices.DeleteFunc(slices.Clone(among), func(id lease.BoxID) bool { return lease.CannotMeet(r, l.boxes[id].Slots, lease.Policy{}) != "" })
		}
		choosy[l.arrive(r, length, among...).ID] = model != ""
		l.pass(time.Duration(random.ExpFloat64() * 104 * 1.9 / 20 / load * float64(time.Minute)))
	}
	l.pass(52 * week)
	return l.figures(boxes, choosy)
}

// figures calls cards well linked if they are of one model, and their box has no better set of that many of that model.
func (l *lab) figures(boxes [][]lease.Slot, choosy map[lease.HoldID]bool) map[string]float64 {
	var used, oneModel, wellLinked, waited float64
	var all, wide, picky []float64
	for i, id := range l.ids {
		for _, h := range l.granted[id] {
			used += float64(len(h.Cards)) * max(0, min(l.lengths[h.ID], now.Add(week).Sub(h.Granted))).Hours()
			wait := h.Granted.Sub(h.Since).Hours()
			all, waited = append(all, wait), waited+wait
			if choosy[h.ID] {
				picky = append(picky, wait)
			}
			if len(h.Cards) == 1 {
				continue
			}
			wide = append(wide, wait)
			got := slices.DeleteFunc(slices.Clone(boxes[i]), func(s lease.Slot) bool { return !h.Covers(s.Card) })
			alike := slices.DeleteFunc(slices.Clone(boxes[i]), func(s lease.Slot) bool { return s.Card.Name != got[0].Card.Name })
			if qualityOf(got).models == 1 {
				oneModel++
			}
			if qualityOf(got) == bestOf(alike, len(got), false) {
				wellLinked++
			}
		}
	}
	p95 := func(waits []float64) float64 { return slices.Sorted(slices.Values(waits))[len(waits)*95/100] }
	return map[string]float64{
		"jobs": float64(len(all)), "%-used": 100 * used / 20 / week.Hours(), "mean-wait-h": waited / float64(len(all)),
		"p95-wait-h": p95(all), "p95-multi-card-h": p95(wide), "p95-model-h": p95(picky),
		"%-one-model": 100 * oneModel / float64(len(wide)), "%-well-linked": 100 * wellLinked / float64(len(wide)),
	}
}

// BenchmarkMixedLab reports simulated figures, as means over ten seeds. Its own speed means nothing.
func BenchmarkMixedLab(b *testing.B) {
	seeds := 10
	if testing.Short() {
		seeds = 1
	}
	for _, load := range []float64{0.6, 0.8, 0.95} {
		for _, rules := range []struct {
			name              string
			blind, everywhere bool
		}{{"released", true, true}, {"new", false, false}, {"new but keeping everywhere", false, true}} {
			b.Run(fmt.Sprintf("load %.0f%%/%s", 100*load, rules.name), func(b *testing.B) {
				means := map[string]float64{}
				for b.Loop() {
					clear(means)
					for seed := range uint64(seeds) {
						for unit, figure := range playWeek(seed+1, load, rules.blind, rules.everywhere) {
							means[unit] += figure / float64(seeds)
						}
					}
				}
				for unit, mean := range means {
					b.ReportMetric(mean, unit)
				}
			})
		}
	}
}
