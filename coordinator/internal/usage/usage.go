// Package usage sums up who has had which cards. It does no I/O.
package usage

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// subject is what a row is about. The zero one is everything.
type subject struct {
	lease.Account
	card string
}

type sums struct {
	holds, disturbed    int
	held, watched, idle float64
	waits               []time.Duration
}

// Sum counts only what lies between two times.
func Sum(tenures []lease.Tenure, since, until time.Time) protocol.Usage {
	all := map[subject]*sums{{}: {}}
	add := func(t *lease.Tenure, cards []string, to func(*sums)) {
		subjects := []subject{{}, {Account: lease.Account{User: t.User}}, {Account: t.Account}}
		for _, card := range cards {
			subjects = append(subjects, subject{card: card})
		}
		for _, s := range slices.Compact(subjects) {
			if all[s] == nil {
				all[s] = &sums{}
			}
			to(all[s])
		}
	}
	for i := range tenures {
		if t := &tenures[i]; !t.Ended.Before(since) && t.Granted.Before(until) {
			add(t, t.Cards, func(s *sums) {
				s.disturbed += min(t.Activity.Strangers, 1)
				if s.holds++; t.Kind != lease.Legacy && !t.Granted.Before(since) {
					s.waits = append(s.waits, max(0, t.Granted.Sub(t.Asked)))
				}
			})
		}
	}
	for stint := range lease.Stints(tenures, since, until) {
		hours := stint.Until.Sub(stint.From).Hours() * stint.Share
		// Only a hold's totals are stored, so they are spread evenly over its time and its cards.
		whole := max(stint.Ended.Sub(stint.Granted).Hours()*float64(len(stint.Cards)), stint.Activity.Watched.Hours())
		add(stint.Tenure, []string{stint.Card}, func(s *sums) {
			s.held += hours
			s.watched += hours * stint.Activity.Watched.Hours() / whole
			s.idle += hours * stint.Activity.Idle.Hours() / whole
		})
	}

	usage := protocol.Usage{Since: since, Until: until, Users: []protocol.UsageRow{}, Lanes: []protocol.UsageRow{}, Cards: []protocol.UsageRow{}}
	for _, s := range slices.SortedFunc(maps.Keys(all), func(a, b subject) int {
		return cmp.Or(compareCards(a.card, b.card), cmp.Compare(all[b].held, all[a].held), cmp.Compare(a.User, b.User), cmp.Compare(a.Lane, b.Lane))
	}) {
		switch row := all[s].row(s); {
		case s.card != "":
			usage.Cards = append(usage.Cards, row)
		case s.Lane != "":
			usage.Lanes = append(usage.Lanes, row)
		case s.User != "":
			usage.Users = append(usage.Users, row)
		default:
			usage.Total = row
		}
	}
	return usage
}

func (s *sums) row(about subject) protocol.UsageRow {
	row := protocol.UsageRow{User: about.User, Lane: about.Lane, Card: about.card, Holds: s.holds, WithStrangers: s.disturbed, GPUHours: rounded(s.held), Waits: len(s.waits)}
	if s.watched > 0 {
		row.WatchedHours, row.IdleHours = new(rounded(s.watched)), new(rounded(s.idle))
	}
	if slices.Sort(s.waits); len(s.waits) > 0 {
		// The nearest rank, so each is a wait that somebody had.
		at := func(percent int) *float64 { return new(rounded(s.waits[(len(s.waits)*percent+99)/100-1].Seconds())) }
		row.WaitMedianSeconds, row.WaitP95Seconds, row.WaitMaxSeconds = at(50), at(95), at(100)
	}
	return row
}

func rounded(x float64) float64 { return math.Round(x*1e6) / 1e6 }

// compareCards puts atlas/2 before atlas/10.
func compareCards(a, b string) int {
	boxA, indexA, _ := strings.Cut(a, "/")
	boxB, indexB, _ := strings.Cut(b, "/")
	return cmp.Or(cmp.Compare(boxA, boxB), cmp.Compare(len(indexA), len(indexB)), cmp.Compare(indexA, indexB))
}
