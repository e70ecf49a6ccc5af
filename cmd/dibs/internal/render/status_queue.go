package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

var queueCuts = []cut{
	{"NOTE", 12}, {"LANE", 18}, {"USER", 12}, {"NEEDS", 28}, {"BECAUSE", 40}, {"NOTE", 0}, {"WAITING", 0},
	{"NEEDS", 12}, {"BOX", 12}, {"BECAUSE", 28}, {"NEEDS", 0}, {"MEMORY", 0}, {"LANE", 12}, {"USER", 8}, {"GPUS", 0},
	{"ID", 0}, {"BECAUSE", 16}, {"USER", 0}, {"BOX", 8}, {"STARTS", 0},
}

// alike are requests that share a row, in the order of their queue.
type alike []Placed

// queue takes so many lines, or a few more if that is very little.
func (p *statusPage) queue(requests []Placed, lines int) string {
	if len(requests) == 0 {
		return ""
	}
	// These are the empty line, the headings, and the count of what is left out.
	const frame = 3
	most := max(leastQueueRows, lines-frame)
	var rows []alike
	switch {
	case p.view.Verbose, p.view.Filters() && len(requests) <= most:
		for _, r := range requests {
			rows = append(rows, alike{r})
		}
	default:
		rows = foremost(group(requests), most)
	}

	t := newTable(noColumn, "QUEUE", "COUNT", "BOX", "ID", "LANE", "USER", "GPUS", "MEMORY", "NEEDS", "WAITING", "STARTS", "NOTE", "BECAUSE")
	hidden := p.queued(requests)
	for _, row := range rows {
		t.add(p.queueRow(row)...)
		hidden -= len(row)
	}
	switch {
	case hidden > 0 && p.view.Filters():
		t.note(fmt.Sprintf("and %s; --verbose lists them", counted(hidden, "more request")))
	case hidden > 0:
		t.note(fmt.Sprintf("and %s; --mine lists yours, and --verbose all", counted(hidden, "more request")))
	}
	return "\n" + p.render(t, queueCuts)
}

// queued counts the view's requests, with any that the coordinator was not asked to list.
func (p *statusPage) queued(listed []Placed) int {
	if p.view.Filters() {
		return len(listed)
	}
	total := 0
	for _, box := range p.Boxes {
		total += box.Queued
	}
	return max(total, len(listed))
}

// group puts together the requests of a lane that ask for the same and wait for the same. An array stays alone.
func group(requests []Placed) (rows []alike) {
	type likeness struct {
		box, lane, user, memory, needs, cause string
		gpus                                  int
		array                                 lease.HoldID
	}
	rowOf := map[likeness]int{}
	for _, r := range requests {
		key := likeness{
			box: r.Box, lane: r.Lane, user: who(r.User, r.From),
			memory: amount(r.MemoryMiB), needs: r.needs(), cause: r.ShortReason(), gpus: r.GPUs,
		}
		if r.Counts != nil {
			key.array = r.ID
		}
		if _, known := rowOf[key]; !known {
			rowOf[key] = len(rows)
			rows = append(rows, nil)
		}
		rows[rowOf[key]] = append(rows[rowOf[key]], r)
	}
	return rows
}

// foremost keeps the rows that are nearest the front of their queues, so that one box's does not crowd out another's.
func foremost(rows []alike, most int) []alike {
	if len(rows) <= most {
		return rows
	}
	slices.SortStableFunc(rows, func(a, b alike) int { return cmp.Compare(a[0].Place, b[0].Place) })
	rows = rows[:most]
	slices.SortStableFunc(rows, func(a, b alike) int { return cmp.Compare(a[0].Box, b[0].Box) })
	return rows
}

// queueRow has the id, the age, the estimate and the note of the first request.
func (p *statusPage) queueRow(row alike) []string {
	r := row[0]
	place, because := strconv.Itoa(r.Place), r.ShortReason()
	var count, box string
	switch {
	case len(row) > 1:
		place, count = fmt.Sprintf("%d-%d", r.Place, row[len(row)-1].Place), strconv.Itoa(len(row))
	case r.Counts != nil:
		count = counted(r.Counts.Queued, "task")
	}
	if len(p.Boxes) > 1 {
		box = r.Box
	}
	if p.view.Verbose {
		because = r.Reason
	}
	starts := Estimate(*cmp.Or(r.EstimatedStart, new(time.Time)), p.now)
	return []string{
		place, count, box, string(r.ID), r.Lane, who(r.User, r.From), strconv.Itoa(r.GPUs), amount(r.MemoryMiB), r.needs(),
		lease.Span(p.now.Sub(r.Since)), starts, brief(r.Note), because,
	}
}

func (r Placed) needs() string {
	if r.Anywhere {
		return strings.TrimSuffix("anywhere, "+needs(r.Demands, r.Consent), ", ")
	}
	return needs(r.Demands, r.Consent)
}
