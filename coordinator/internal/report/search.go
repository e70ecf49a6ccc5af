package report

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func (p *jobsPage) subjectOf(as lease.JobState, r *lease.Request, cards []lease.Card) protocol.Subject {
	s := protocol.Subject{User: r.User.Name, Lane: r.Lane, States: []string{string(as)}, Texts: []string{string(r.JobName()), r.Note, r.Program}}
	for _, card := range cards {
		s.Texts = append(s.Texts, card.ID(), card.Name)
	}
	if r.Preemptible {
		s.States = append(s.States, "preemptible")
	}
	// An array stands for its tasks, so one that runs on is found by those that have gone wrong.
	if r.Array != nil && p.Array == "" {
		c := r.Array.Counts
		for state, tasks := range map[lease.JobState]int{lease.Failed: c.Failed, lease.TimedOut: c.TimedOut, lease.Lost: c.Lost} {
			if tasks > 0 {
				s.States = append(s.States, string(state))
			}
		}
	}
	return s
}

// sieve passes each stored job that could be on the page. Decoding them all is most of the cost of a search that finds little.
func (p *jobsPage) sieve() func(record []byte) bool {
	var needles [][]byte
	// A card's id is stored in its two halves.
	texts := append(strings.Split(strings.Join(p.Words, "/"), "/"), p.User, p.Lane)
	for _, text := range texts {
		if quoted, _ := json.Marshal(text); text != "" {
			needles = append(needles, bytes.ToLower(quoted[1:len(quoted)-1]))
		}
	}
	return func(record []byte) bool {
		// Only a decoded job shows that the time is up, or that it hides earlier attempts.
		if len(needles) == 0 || !p.Since.IsZero() || bytes.Contains(record, []byte(`"serial":`)) {
			return true
		}
		record = bytes.ToLower(record)
		return !slices.ContainsFunc(needles, func(needle []byte) bool { return !bytes.Contains(record, needle) })
	}
}
