package usage

import (
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// mean is that of some marks.
type mean struct{ sum, count int }

func (m *mean) add(mark byte) {
	if mark != lease.NoMark {
		m.sum += int(mark)
		m.count++
	}
}

func (m mean) percent() *int {
	if m.count == 0 {
		return nil
	}
	return new((m.sum + m.count/2) / m.count)
}

type step struct{ utilization, memory mean }

// loads divides a period into equal steps, none shorter than a mark. It leaves out a card with no mark in the period.
func loads(sheets []lease.Sheet, since, until time.Time, most int) map[string][]protocol.Load {
	count := min(most, int(until.Sub(since)/lease.MarkLength))
	if count <= 0 {
		return nil
	}
	length := until.Sub(since) / time.Duration(count)
	steps := map[string][]step{}
	for _, sheet := range sheets {
		first := sheet.From.Sub(since)
		for _, c := range sheet.Cards {
			own := steps[c.Card]
			for i := range min(len(c.Utilization), len(c.Memory)) {
				// A mark belongs to the step that has its middle. That of the latest may be still to come.
				middle := first + time.Duration(i)*lease.MarkLength + lease.MarkLength/2
				unmarked := c.Utilization[i] == lease.NoMark && c.Memory[i] == lease.NoMark
				if unmarked || middle < 0 || middle > until.Sub(since)+lease.MarkLength {
					continue
				}
				if own == nil {
					own = make([]step, count)
					steps[c.Card] = own
				}
				s := &own[min(int(middle/length), count-1)]
				s.utilization.add(c.Utilization[i])
				s.memory.add(c.Memory[i])
			}
		}
	}
	all, full := map[string][]protocol.Load{}, int(length/lease.MarkLength)
	for card, own := range steps {
		for _, s := range own {
			marks := max(s.utilization.count, s.memory.count)
			seen := min(100, (100*marks+full-1)/full)
			all[card] = append(all[card], protocol.Load{Seen: seen, Utilization: s.utilization.percent(), Memory: s.memory.percent()})
		}
	}
	return all
}
