package lease

import (
	"cmp"
	"time"
)

// GroupID is the operating system's name for a group of accounts.
type GroupID string

// Mode says what dibs does with a legacy lock file.
type Mode string

// In Observe mode dibs reads the file and never writes it. In Own mode it also writes a line for each of its holds.
const (
	Observe Mode = "observe"
	Own     Mode = "own"
)

// Dialect is how a team writes its lock. The zero value reads the common spellings.
type Dialect struct {
	// Pattern is a regular expression whose named groups are a line's fields.
	Pattern string `json:"pattern,omitempty"`
	// Template is the line that dibs writes.
	Template string `json:"template,omitempty"`
	// File names the line's file in a lock that is a folder.
	File string `json:"file,omitempty"`
	// DistrustPID says that the line's pid is not the holder's.
	DistrustPID bool `json:"distrust_pid,omitempty"`
	// Flock says that the file stays on disk, and is held only while it is flocked.
	Flock bool `json:"flock,omitempty"`
	// StaleAfter is the age from which a line can be stale, or zero for the default. FreeStale lets that free the card.
	StaleAfter time.Duration `json:"stale_after_ns,omitempty"`
	FreeStale  bool          `json:"free_stale,omitempty"`
}

// DialectEdit has the parts of a Dialect that one config sets. The others are nil.
type DialectEdit struct {
	Pattern     *string        `json:"pattern,omitempty"`
	Template    *string        `json:"template,omitempty"`
	File        *string        `json:"file,omitempty"`
	DistrustPID *bool          `json:"distrust_pid,omitempty"`
	Flock       *bool          `json:"flock,omitempty"`
	StaleAfter  *time.Duration `json:"stale_after_ns,omitempty"`
	FreeStale   *bool          `json:"free_stale,omitempty"`
}

// With edits a dialect key by key, so that a config which says nothing of trust_pid cannot undo it.
func (d Dialect) With(e DialectEdit) Dialect {
	return Dialect{
		Pattern: *cmp.Or(e.Pattern, &d.Pattern), Template: *cmp.Or(e.Template, &d.Template), File: *cmp.Or(e.File, &d.File),
		DistrustPID: *cmp.Or(e.DistrustPID, &d.DistrustPID), Flock: *cmp.Or(e.Flock, &d.Flock),
		StaleAfter: *cmp.Or(e.StaleAfter, &d.StaleAfter), FreeStale: *cmp.Or(e.FreeStale, &d.FreeStale),
	}
}

// Pin ties a line's claim, its pid and birth, to the exact process that it was once matched to.
type Pin struct {
	Claim   string  `json:"claim"`
	Process Process `json:"process"`
}

// Dismissal is a force on one writing of one line.
type Dismissal struct {
	Stamp   string  `json:"stamp"`
	Verdict Verdict `json:"verdict"`
}

// Lock is a legacy lock file that a box watches.
type Lock struct {
	Box  BoxID  `json:"box"`
	Path string `json:"path"`
	// Owner imported it. The file is read and written with their rights.
	Owner User    `json:"owner"`
	Group GroupID `json:"group,omitempty"`
	// Names are the cards as they were asked for, and Cards what those were found to be. With no Cards, it is tied to every card.
	Names   []string `json:"names,omitempty"`
	Cards   []Card   `json:"cards,omitempty"`
	Mode    Mode     `json:"mode"`
	Dialect Dialect  `json:"dialect,omitzero"`

	Pin       Pin       `json:"pin,omitzero"`
	Dismissed Dismissal `json:"dismissed,omitzero"`
	// Written has the digests of the lines that dibs may have put there. Each is stored before its line is written.
	Written []string `json:"written,omitempty"`
	// Revision counts the changes, so that the newer of two copies can be told.
	Revision int64 `json:"revision"`
}

// Tied returns the cards that a line in the file holds.
func (l Lock) Tied() []Card {
	if len(l.Cards) == 0 {
		return []Card{{Key: EveryCard, Box: l.Box}}
	}
	return l.Cards
}

// defaultStaleAfter is Dialect.StaleAfter where none is set.
const defaultStaleAfter = time.Hour

// Stale reports whether a line that was written at modified is old, and the runtime has no model loaded, both at once.
func (l Lock) Stale(modified time.Time, models Models, now time.Time) bool {
	return !modified.IsZero() && now.Sub(modified) > cmp.Or(l.Dialect.StaleAfter, defaultStaleAfter) && models.State == NoModel && now.Sub(models.Answered) <= ProbeLife
}
