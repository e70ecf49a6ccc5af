package protocol

import (
	"path/filepath"
	"strings"

	"github.com/dibs-gpu/dibs/lease"
)

// The routes for legacy lock files. Each replies with Locks.
const (
	RouteLegacyImport  Route = "/legacy/import"
	RouteLegacyCutover Route = "/legacy/cutover"
	RouteLegacyForget  Route = "/legacy/forget"
	RouteLegacyList    Route = "/legacy/list"
)

// The limits on legacy locks.
const (
	MostLocks   = 64
	LongestPath = 4096
)

// LockChange imports, cuts over or forgets the lock at Path.
type LockChange struct {
	Envelope
	Path string `json:"path"`
	// Cards is for an import. With none, the lock is tied to every card.
	Cards []string `json:"cards,omitempty"`
	// Dialect changes the one that is stored.
	Dialect lease.DialectEdit `json:"dialect,omitzero"`
}

// Validate checks the path and the limits.
func (c LockChange) Validate() error {
	switch d := (lease.Dialect{}).With(c.Dialect); {
	case !filepath.IsAbs(c.Path) || c.Path != filepath.Clean(c.Path) || c.Path == filepath.Dir(c.Path) || strings.ContainsRune(c.Path, 0):
		return Errorf(InvalidRequest, "%.200q is not the absolute path of a lock", c.Path)
	case max(len(c.Path), len(d.Pattern), len(d.Template), len(d.File)) > LongestPath || len(c.Cards) > MostCards:
		return Errorf(InvalidRequest, "a lock's path, pattern and template may each have at most %d bytes", LongestPath)
	case strings.ContainsAny(d.File, `/\`) || d.File == ".." || d.StaleAfter < 0:
		return Errorf(InvalidRequest, "the lock's file must be a plain name, and its age for staleness not negative")
	}
	return nil
}

// Lock is a watched lock file.
type Lock struct {
	Path  string     `json:"path"`
	Cards []string   `json:"cards"`
	Mode  lease.Mode `json:"mode"`
	User  string     `json:"user"`
	// Verdict is that on a line that dibs did not write, or nil if there is none.
	Verdict *lease.Verdict `json:"verdict"`
	Reason  string         `json:"reason"`
	// Hold is the line's id while it holds the cards.
	Hold *lease.HoldID `json:"hold"`
	// Notice says what the mode leaves unprotected, and Problem what is going wrong.
	Notice  string `json:"notice,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Locks lists the watched locks or, after a change, the one that it was about.
type Locks struct {
	Envelope
	Locks []Lock `json:"locks"`
	// Changed is false if everything was already as asked.
	Changed bool `json:"changed,omitempty"`
}
