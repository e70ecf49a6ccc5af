package usage

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// The most portions of one block, and of a card's totals.
const mostInABlock, mostTotals = 4, 8

// Chart takes a query that has been checked. Its size depends on the query, and not on the number of holds.
func Chart(tenures []lease.Tenure, sheets []lease.Sheet, q protocol.ChartQuery, until time.Time) protocol.Chart {
	since, words := q.Since.UTC(), protocol.ParseWords(q.Search)
	stints := map[string][]lease.Stint{}
	for s := range lease.Stints(tenures, since, until) {
		named := (q.User == "" || q.User == s.User) && (q.Lane == "" || q.Lane == s.Lane)
		if named && words.Find(protocol.Subject{User: s.User, Lane: s.Lane, Texts: []string{s.Card}}) {
			stints[s.Card] = append(stints[s.Card], s)
		}
	}
	load := loads(sheets, since, until, q.LoadSteps)
	cards := slices.AppendSeq(slices.Collect(maps.Keys(stints)), maps.Keys(load))
	slices.SortFunc(cards, compareCards)

	chart := protocol.Chart{Since: since, Until: until, Cards: []protocol.CardChart{}}
	for _, card := range slices.Compact(cards) {
		own := stints[card]
		slices.SortStableFunc(own, func(a, b lease.Stint) int { return a.From.Compare(b.From) })
		chart.Cards = append(chart.Cards, protocol.CardChart{
			Card: card, Totals: portions(own, mostTotals), Blocks: blocks(own, since, until, q.Detail), Load: load[card],
		})
	}
	return chart
}

// blocks merges no more than it must to stay within detail.
func blocks(stints []lease.Stint, since, until time.Time, detail int) []protocol.Block {
	whole := until.Sub(since)
	var groups [][]lease.Stint
	for grain := max(whole/time.Duration(detail), time.Millisecond); ; grain *= 2 {
		groups = group(stints, since, grain, len(stints) > detail)
		if countPortions(groups) <= detail || grain > whole/2 {
			break
		}
	}
	made := make([]protocol.Block, len(groups))
	for i, g := range groups {
		last := slices.MaxFunc(g, func(a, b lease.Stint) int { return a.Until.Compare(b.Until) })
		made[i] = protocol.Block{From: start(g[0], since).UTC(), Until: last.Until.UTC(), Portions: portions(g, mostInABlock)}
	}
	return made
}

// start is when a stint truly began, which may be before the period.
func start(s lease.Stint, since time.Time) time.Time {
	if s.From.Equal(since) {
		return s.Granted
	}
	return s.From
}

// group puts together the stints that are shorter than a grain and begin in the same one.
// Grains go by the clock and not by the period, so that blocks keep their holds as the period moves on.
func group(stints []lease.Stint, since time.Time, grain time.Duration, merging bool) (groups [][]lease.Stint) {
	var open int
	var openUntil time.Time
	for i, s := range stints {
		switch short := merging && s.Until.Sub(start(s, since)) < grain; {
		case !short:
			groups = append(groups, stints[i:i+1])
		case s.From.Before(openUntil):
			groups[open] = append(groups[open], s)
		default:
			open, openUntil = len(groups), s.From.Truncate(grain).Add(grain)
			groups = append(groups, []lease.Stint{s})
		}
	}
	return groups
}

// countPortions is at least the number of portions that the groups will have.
func countPortions(groups [][]lease.Stint) (count int) {
	for _, g := range groups {
		lanes := make([]lease.Account, 0, mostInABlock)
		for _, s := range g {
			if len(lanes) < mostInABlock && !slices.Contains(lanes, s.Account) {
				lanes = append(lanes, s.Account)
			}
		}
		count += len(lanes)
	}
	return count
}

// portions sums up by lane. If those are too many it sums up by user, and if those are too, the lightest are one.
func portions(stints []lease.Stint, most int) []protocol.Portion {
	all := make([]protocol.Portion, len(stints))
	for i, s := range stints {
		all[i] = protocol.Portion{User: s.User, Lane: s.Lane, Holds: 1, GPUSeconds: s.Until.Sub(s.From).Seconds() * s.Share}
	}
	all = sumBy(all, func(p protocol.Portion) lease.Account { return lease.Account{User: p.User, Lane: p.Lane} })
	if len(all) > most {
		all = sumBy(all, func(p protocol.Portion) lease.Account { return lease.Account{User: p.User} })
	}
	if len(all) > most {
		rest := sumBy(all[most-1:], func(protocol.Portion) lease.Account { return lease.Account{} })
		all = append(all[:most-1], rest...)
	}
	return all
}

// sumBy adds up the portions that have the same key, and puts the heaviest first. A sum keeps the names that all of it has.
func sumBy(all []protocol.Portion, key func(protocol.Portion) lease.Account) (sums []protocol.Portion) {
	places := map[lease.Account]int{}
	for _, p := range all {
		place, known := places[key(p)]
		if !known {
			place = len(sums)
			places[key(p)] = place
			sums = append(sums, protocol.Portion{User: p.User, Lane: p.Lane})
		}
		sum := &sums[place]
		if sum.User != p.User {
			sum.User, sum.Lane = "", ""
		} else if sum.Lane != p.Lane {
			sum.Lane = ""
		}
		sum.Holds += p.Holds
		sum.GPUSeconds = rounded(sum.GPUSeconds + p.GPUSeconds)
	}
	slices.SortStableFunc(sums, func(a, b protocol.Portion) int { return cmp.Compare(b.GPUSeconds, a.GPUSeconds) })
	return sums
}
