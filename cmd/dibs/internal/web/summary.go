package web

import (
	"fmt"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

type summaryView struct {
	Counts []stateCount
	Queued int
	// Alerts are the first of what a person has to look at, and More counts the rest.
	Alerts []alert
	More   int
}

type stateCount struct {
	State lease.CardState
	Cards int
}

type alert struct {
	// Anchor is the id of the card or the box.
	Anchor, Subject, Word, Text string
}

func (summaryView) template() string { return "summary" }

// kept is the page's word for a free card that an earlier waiter will get.
const kept lease.CardState = "kept"

func cardStates() []lease.CardState {
	return []lease.CardState{lease.CardFree, lease.CardHeld, lease.CardUndecidable, lease.CardBusy, lease.CardFault, lease.CardDraining}
}

func summarize(status protocol.Status) (v summaryView) {
	const mostAlerts = 8
	counts, silent := map[lease.CardState]int{}, map[string]bool{}
	for _, box := range status.Boxes {
		if v.Queued += box.Queued; box.State == protocol.BoxSilent || box.State == protocol.BoxIncompatible {
			silent[box.Name] = true
			v.Alerts = append(v.Alerts, alert{"box-" + box.Name, box.Name, string(lease.CardUndecidable), "The box is " + string(box.State) + ", so none of its cards is known to be free."})
		}
	}
	for _, q := range status.Queue {
		if waitsForNothing(q) {
			v.Queued--
		}
	}
	for _, h := range status.Cardless {
		if h.Verdict == lease.Undecidable && !silent[h.Box] {
			v.Alerts = append(v.Alerts, alert{"box-" + h.Box, h.Box, "undecidable", fmt.Sprintf("Lane %s (%s) may still run there, with no card: %s.", h.Lane, h.User, h.Reason)})
		}
	}
	for _, c := range status.Cards {
		add := func(word, text string) { v.Alerts = append(v.Alerts, alert{"card-" + c.ID, c.ID, word, text}) }
		if c.Kept {
			c.State = kept
		}
		if counts[c.State]++; c.State == lease.CardFault {
			add("fault", c.Reason)
		}
		if c.OverMemory {
			add("over", "Its sharers use more memory than they declared, and the probe cannot tell which of them.")
		}
		for _, h := range c.Holders {
			switch holder := fmt.Sprintf("Lane %s (%s)", h.Lane, owner{User: h.User, From: h.From}.Who()); {
			case silent[c.Box]:
			case h.Conflict:
				add("conflict", holder+" may be using it beside another holder.")
			case h.Verdict == lease.Undecidable:
				add("undecidable", holder+" may still be using it: "+h.Reason+".")
			case h.OverMemory:
				add("over", holder+" uses more memory than it declared.")
			}
		}
	}
	for _, state := range append(cardStates(), kept) {
		if counts[state] > 0 || state == lease.CardFree || state == lease.CardHeld {
			v.Counts = append(v.Counts, stateCount{state, counts[state]})
		}
	}
	rank := func(a alert) int { return slices.Index([]string{"conflict", "undecidable", "fault", "over"}, a.Word) }
	slices.SortStableFunc(v.Alerts, func(a, b alert) int { return rank(a) - rank(b) })
	if v.More = max(0, len(v.Alerts)-mostAlerts); v.More > 0 {
		v.Alerts = v.Alerts[:mostAlerts]
	}
	return v
}

// scopeView heads the page of a search, with how much it has found.
type scopeView struct {
	User, Lane, Words string
	Cards, Queued     int
}

func (scopeView) template() string { return "scope" }
