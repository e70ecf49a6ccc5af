package lease

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// longestSummary is in characters.
const longestSummary = 60

// Summarize says in a few words why a request waits. Explain has the whole.
// It names no holder and no age, so requests that wait alike have the same summary.
func (p Plan) Summarize(w Wait) string { return FirstClause(p.summarize(&w)) }

func (p Plan) summarize(w *Wait) string {
	b := p.board
	switch {
	case w.Cause == Impossible:
		return "its box cannot meet it"
	case w.Cause == PassedOver && w.Request.Deferred():
		return summarizeDeferral(&w.Request)
	case w.Cause == PassedOver:
		return cmp.Or(w.excuse, "its process is stopped or not connected")
	case w.Cause == Probing:
		return "waits for a probe"
	case w.Cause == Due:
		return "its turn has come"
	case b.silence != "":
		return "its box does not answer"
	case w.summary != "":
		return w.summary
	case b.drain.Reason != "":
		return "its box is draining"
	case len(w.spots) == 0:
		return "no probe has listed its cards"
	default:
		return b.summarizeBlockers(w.spots, &w.Request)
	}
}

func summarizeDeferral(r *Request) string {
	switch {
	case r.Paused:
		return "paused"
	case len(r.Awaits) > 1:
		return fmt.Sprintf("waits for job %s and %d more", r.After, len(r.Awaits)-1)
	case r.After != "":
		return fmt.Sprintf("waits for job %s", r.After)
	default:
		return "not before " + r.Begin.Local().Format(time.DateTime)
	}
}

// summarizeBlockers counts the cards by what is the matter with them: "3 cards held, 1 faulty".
func (b *board) summarizeBlockers(blockers []*spot, r *Request) string {
	if len(blockers) == 1 {
		return blockers[0].Card.ID() + " is " + b.obstacle(blockers[0], r)
	}
	var obstacles []string
	for _, s := range blockers {
		obstacles = append(obstacles, b.obstacle(s, r))
	}
	counts := map[string]int{}
	for _, obstacle := range obstacles {
		counts[obstacle]++
	}
	if counts[obstacles[0]] == len(b.spots) {
		return fmt.Sprintf("all %d cards %s", len(b.spots), obstacles[0])
	}
	slices.SortFunc(obstacles, func(x, y string) int { return cmp.Or(counts[y]-counts[x], cmp.Compare(x, y)) })
	obstacles = slices.Compact(obstacles)
	summary := countCards(counts[obstacles[0]]) + " " + obstacles[0]
	for _, obstacle := range obstacles[1:] {
		summary += fmt.Sprintf(", %d %s", counts[obstacle], obstacle)
	}
	return summary
}

// obstacle completes the sentence "atlas/0 is ...", for a card that is in a request's way.
func (b *board) obstacle(s *spot, r *Request) string {
	switch c := b.describe(s); {
	case c.State == CardFault:
		return "faulty"
	case c.State != CardFree:
		return string(c.State)
	case c.Kept && !s.keptFor(r):
		return "kept for another"
	default:
		return "short of memory"
	}
}

// FirstClause cuts a reason down to the length of a summary. A reason gives its details after a colon or a semicolon.
func FirstClause(reason string) string {
	for _, mark := range []string{"; ", ": "} {
		reason, _, _ = strings.Cut(reason, mark)
	}
	if runes := []rune(reason); len(runes) > longestSummary {
		return string(runes[:longestSummary-len("...")]) + "..."
	}
	return reason
}
