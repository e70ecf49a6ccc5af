package lease_test

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
)

var totals = map[string]string{"A100": "total=40960", "A10": "total=23028", "4090": "total=24564", "2080": "total=11264"}

// layout is how a box is built. It has two NUMA nodes, each with half the cards.
type layout struct {
	models    []string
	perSwitch int
	// NVLink joins each card to those of its model in the same run of perBridge. In a crossed box, that is 0 to 2 and 1 to 3.
	perBridge int
	crossed   bool
}

func (l layout) slots() (slots []lease.Slot) {
	node := func(i int) int { return 2 * i / len(l.models) }
	for i, model := range l.models {
		slots = append(slots, parseSlot(words{"card", strconv.Itoa(i), "name=" + model, totals[model], fmt.Sprint("node=", node(i)), "cores=" + []string{"0-3", "4-7"}[node(i)]}))
		for j := range i {
			link := lease.AcrossNodes
			switch bridged := l.crossed && i^j == 2 || !l.crossed && i/l.perBridge == j/l.perBridge; {
			case bridged && model == l.models[j]:
				link = lease.NVLink
			case node(i) != node(j):
			case i/l.perSwitch == j/l.perSwitch:
				link = lease.OneSwitch
			default:
				link = lease.WithinNode
			}
			join(slots, link, strconv.Itoa(i), strconv.Itoa(j))
		}
	}
	return slots
}

func layouts(t *rapid.T, cards int) layout {
	l := layout{
		perSwitch: rapid.SampledFrom([]int{1, 2, 4}).Draw(t, "per switch"), perBridge: rapid.SampledFrom([]int{1, 2, 2, 4, 16}).Draw(t, "per bridge"),
		crossed: pick(t, "", "", "crossed") != "",
	}
	bought := rapid.SampledFrom([]int{1, 2, 4, cards}).Draw(t, "bought at a time")
	for len(l.models) < cards {
		l.models = append(l.models, slices.Repeat([]string{pick(t, "A100", "A10", "4090", "2080")}, min(bought, cards-len(l.models)))...)
	}
	return l
}

// quality is how good a set of cards is.
type quality struct {
	models, islands int
	worst           lease.Link
}

func (q quality) compare(other quality) int {
	return cmp.Or(q.models-other.models, q.islands-other.islands, int(other.worst-q.worst))
}

func qualityOf(set []lease.Slot) quality {
	worst, models, island := lease.NVLink, map[string]bool{}, make([]int, len(set))
	for i, a := range set {
		models[a.Card.Name], island[i] = true, i
		for j, b := range set[:i] {
			link, merged := a.Wiring.Links[b.Card.Key], island[j]
			worst = min(worst, link)
			for k := range i {
				if link >= lease.NVLink && island[k] == merged {
					island[k] = i
				}
			}
		}
	}
	slices.Sort(island)
	return quality{len(models), len(slices.Compact(island)), worst}
}

// bestOf tries every set. It is zero if none will do.
func bestOf(slots []lease.Slot, count int, linked bool) (best quality) {
	for mask := range uint(1) << len(slots) {
		if bits.OnesCount(mask) != count {
			continue
		}
		var set []lease.Slot
		for i, slot := range slots {
			if mask>>i&1 == 1 {
				set = append(set, slot)
			}
		}
		if q := qualityOf(set); (!linked || q.islands == 1) && (best == quality{} || q.compare(best) < 0) {
			best = q
		}
	}
	return best
}

func slotsOf(slots []lease.Slot, cards []lease.Card) []lease.Slot {
	return slices.DeleteFunc(slices.Clone(slots), func(s lease.Slot) bool { return !slices.Contains(cards, s.Card) })
}

func TestNoOtherCardsAreBetterThanTheChosen(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := layouts(t, rapid.SampledFrom([]int{4, 8}).Draw(t, "cards"))
		free := slices.DeleteFunc(l.slots(), func(lease.Slot) bool { return pick(t, "", "", "", "held") != "" })
		r := lease.Request{Count: rapid.IntRange(2, 6).Draw(t, "count"), Demands: lease.Demands{Linked: pick(t, "", "", "linked") != ""}}
		chosen, best := lease.Choose(r, free), bestOf(free, r.Count, r.Linked)
		if chosen == nil && best == (quality{}) {
			return
		}
		got := qualityOf(slotsOf(free, chosen))
		// Of a set that has to mix models, the fewest are promised, and not the best links.
		if best.models > 1 {
			got.islands, got.worst = best.islands, best.worst
		}
		if len(chosen) != r.Count || got != best {
			t.Fatalf("of %s in %+v it chose %s, which is %+v, want %+v", lease.CardIDs(lease.Wanted(lease.Request{}, free)), l, lease.CardIDs(chosen), got, best)
		}
	})
}

func BenchmarkChoose(b *testing.B) {
	for _, wiring := range []struct {
		name      string
		perBridge int
	}{{"NVSwitch", 16}, {"NVLink pairs", 2}, {"PCIe", 1}} {
		slots := layout{models: slices.Repeat([]string{"A100"}, 16), perSwitch: 4, perBridge: wiring.perBridge}.slots()
		b.Run(wiring.name, func(b *testing.B) {
			for b.Loop() {
				if len(lease.Choose(lease.Request{Count: 8}, slots)) != 8 {
					b.Fatal("no cards were chosen")
				}
			}
		})
	}
}
