package lease_test

import (
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

func TestSummaryNamesTheCauseOfAWait(t *testing.T) {
	// Each snapshot is as in a transcript, with commas for its line ends. The summary is that of its last request.
	for want, snapshot := range map[string]string{
		"atlas/0 is held":                         "card 0, hold a 0, wait w",
		"atlas/0 is undecidable":                  "card 0, hold a 0 undecidable, wait w",
		"all 2 cards held":                        "card 0, card 1, hold a 0, hold b 1, wait w",
		"2 cards held, 1 faulty":                  "card 0 fault, card 1, card 2, hold a 1, hold b 2, wait w",
		"1 card held, 1 kept for another":         "card 0, card 1, hold a 0, wait first gpus=2, wait w",
		"over ana's limit of 1":                   "card 0, card 1, limit user 1, hold a 0 user=ana, wait w user=ana",
		"over its lane's limit of 1":              "card 0, card 1, limit lane 1, hold a 0 lane=l, wait w lane=l",
		"waits for job j":                         "card 0, wait w job absent after=j",
		"waits for 3 cores":                       "box cpus=4, card 0, card 1, hold a 0 cpus=2, wait w cpus=3",
		"waits for a core":                        "box cpus=1, hold a -, wait w cardless",
		"waits for a probe":                       "card 0 probed=1h, wait w",
		"its process is stopped or not connected": "card 0, wait w stopped",
		"its box is draining":                     "card 0, drain, wait w",
		"its box does not answer":                 "card 0, foreign silent, wait w",
		"its box cannot meet it":                  "card 0, wait w gpus=2",
		"its turn has come":                       "card 0, foreign, wait w",
	} {
		plan := lease.Schedule(parse(t, strings.ReplaceAll(snapshot, ", ", "\n")), now)
		if got := plan.Summarize(plan.Waits[len(plan.Waits)-1]); got != want {
			t.Errorf("%s: got %q, want %q", snapshot, got, want)
		}
	}
}

func TestFirstClauseLeavesOutNotesAndIsShort(t *testing.T) {
	for reason, want := range map[string]string{
		`atlas/0 is held by lane judge (ana) for 3h12m: "a; b", alive`: "atlas/0 is held by lane judge (ana) for 3h12m",
		"it is paused; to let it start:  dibs update":                  "it is paused",
		strings.Repeat("評", 61):                                        strings.Repeat("評", 57) + "...",
	} {
		if got := lease.FirstClause(reason); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
