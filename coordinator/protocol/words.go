package protocol

import (
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/lease"
)

// Words are a search, in lower case, of what everybody may see of some work. Each word must be found.
// One that names a state finds that state, or a user or a lane of just that name. Any other finds the texts that contain it.
type Words []string

// Limits on a search.
const mostWords, longestWord = 16, 256

// ParseWords splits a search as it was typed.
func ParseWords(text string) Words { return strings.Fields(strings.ToLower(text)) }

// Validate checks the limits.
func (w Words) Validate() error {
	if len(w) > mostWords || slices.ContainsFunc(w, func(word string) bool { return len(word) > longestWord }) {
		return Errorf(InvalidRequest, "a search has at most %d words, of %d bytes each", mostWords, longestWord)
	}
	return nil
}

// Subject is what Words are looked for in. It has no reason, because a reason speaks of other people's work.
type Subject struct {
	User, Lane string
	States     []string
	// Texts are such as its id, its note, its program and its cards.
	Texts []string
}

// Find reports whether the subject has every word.
func (w Words) Find(s Subject) bool {
	return !slices.ContainsFunc(w, func(word string) bool { return !s.has(word) })
}

func (s Subject) has(word string) bool {
	if namesState(word) {
		return slices.Contains(s.States, word) || strings.EqualFold(s.User, word) || strings.EqualFold(s.Lane, word)
	}
	contains := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
	return contains(s.User) || contains(s.Lane) || slices.ContainsFunc(s.Texts, contains)
}

var otherStates = strings.Fields(`free held undecidable busy fault draining kept idle alive dead
	conflict over overdue stale preemptible upcoming late active`)

func namesState(word string) bool {
	return slices.Contains(otherStates, word) || slices.Contains(lease.JobStates(), lease.JobState(word))
}

// RouteJobAttempts needs the feature Search. It takes a JobQuery, which names no key, and its reply is Jobs:
// each attempt that is on record, the first one first, as another user would see it.
const RouteJobAttempts Route = "/job/attempts"
