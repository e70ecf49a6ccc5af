package usage

import (
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Timeline merges what would be too fine to draw, so that its size depends on steps and not on the number of holds.
func Timeline(tenures []lease.Tenure, since, until time.Time, steps int) protocol.Timeline {
	byCard := map[string][]lease.Stint{}
	for stint := range lease.Stints(tenures, since, until) {
		byCard[stint.Card] = append(byCard[stint.Card], stint)
	}
	timeline := protocol.Timeline{Since: since, Until: until, Cards: []protocol.Track{}}
	for _, card := range slices.SortedFunc(maps.Keys(byCard), compareCards) {
		timeline.Cards = append(timeline.Cards, protocol.Track{Card: card, Spans: merge(byCard[card], until.Sub(since)/time.Duration(steps))})
	}
	return timeline
}

func merge(stints []lease.Stint, grain time.Duration) (spans []protocol.Span) {
	slices.SortStableFunc(stints, func(a, b lease.Stint) int { return a.From.Compare(b.From) })
	// near are the spans that end within a grain of the stint in hand.
	var near []int
	for _, s := range stints {
		near = slices.DeleteFunc(near, func(i int) bool { return s.From.Sub(spans[i].Until) >= grain })
		shared := s.Share < 1
		at := slices.IndexFunc(near, func(i int) bool {
			return spans[i].User == s.User && spans[i].Lane == s.Lane && spans[i].Shared == shared
		})
		if at < 0 && s.Until.Sub(s.From) < grain {
			at = slices.IndexFunc(near, func(i int) bool { return spans[i].Lane == "" || spans[i].Until.Sub(spans[i].From) < grain })
		}
		if at < 0 {
			at, near = len(near), append(near, len(spans))
			spans = append(spans, protocol.Span{From: s.From.UTC(), User: s.User, Lane: s.Lane, Shared: shared})
		}
		span := &spans[near[at]]
		if span.User != s.User {
			span.User, span.Lane = "", ""
		} else if span.Lane != s.Lane {
			span.Lane = ""
		}
		if s.Until.After(span.Until) {
			span.Until = s.Until.UTC()
		}
		span.Holds, span.HeldSeconds = span.Holds+1, rounded(span.HeldSeconds+s.Until.Sub(s.From).Seconds())
	}
	return spans
}
