package web

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// span is to the minute.
func span(d time.Duration) string {
	switch {
	case d < time.Minute:
		return "<1m"
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	default:
		return lease.Span(d)
	}
}

func gib(m lease.MiB) string { return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(m)/1024), ".0") }

// hue picks one of the style sheet's colours, so that a lane has the same one everywhere.
func hue(user, lane string) uint32 {
	digest := fnv.New32a()
	fmt.Fprint(digest, user, "/", lane)
	return digest.Sum32() % 8
}

// owner is whose some work is. From is its box, where that is not the cards'.
type owner struct{ User, From, Lane string }

// Hue is for the templates.
func (o owner) Hue() uint32 { return hue(o.User, o.Lane) }

// Who is for the templates.
func (o owner) Who() string { return strings.TrimSuffix(o.User+"@"+o.From, "@") }

// checksView has the checks that did not pass first. More counts those that are left out.
type checksView struct {
	Checks []lease.Check
	More   int
}

const checksInARow = 4

func viewChecks(checks []lease.Check, most int) checksView {
	rank := func(c lease.Check) int {
		return slices.Index([]lease.CheckStatus{"fail", "error", "not_run", "pass"}, c.Status)
	}
	sorted := slices.SortedStableFunc(slices.Values(checks), func(a, b lease.Check) int { return rank(a) - rank(b) })
	shown := min(most, len(sorted))
	return checksView{Checks: sorted[:shown], More: len(sorted) - shown}
}

// wants puts a request for cards into words.
func wants(cards int, memory *lease.MiB, demands lease.Demands) string {
	text := fmt.Sprint(cards, " cards")
	if cards == 1 {
		text = "1 card"
	}
	if memory != nil {
		text = gib(*memory) + " GiB of " + text
	}
	if demands.Demanding() {
		text += ": " + demands.Words()
	}
	return text
}

// within is empty if there is no estimate.
func within(start *time.Time, now time.Time) string {
	if start == nil {
		return ""
	}
	return "within " + span(max(start.Sub(now)+time.Minute/2, time.Minute))
}

// messageView stands for a page that cannot be shown.
type messageView struct{ Text string }

func (messageView) template() string { return "message" }
