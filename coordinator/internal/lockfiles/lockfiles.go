// Package lockfiles watches legacy lock files, so that dibs and lanes that still use one keep off each other's cards.
// A line's holder is never stored: the file is the record, and is read on every pass.
package lockfiles

import (
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Cards is what this package needs to know of the box's cards.
type Cards interface {
	List(*state.View) []lease.Card
	Probed(*state.View) bool
	FindAll(v *state.View, names []string) ([]lease.Card, error)
	ModelsOn(*state.View, []lease.Card) lease.Models
	Vacate(*state.Tx, lease.Ending)
	// Look waits for a new probe.
	Look(context.Context) error
}

// Holds passes news on to a hold's clients.
type Holds interface {
	Tell(*state.Tx, lease.HoldID, protocol.News)
}

// Journal has a copy of each watched lock, for a coordinator with another store.
type Journal interface {
	Locks(paths []string) ([]journal.LockEntry, error)
	PutLock(lease.Lock) error
	RemoveLock(path string) error
	Flush() error
}

// Manager owns the last reading of each file. The box's lock guards it.
type Manager struct {
	Cards Cards
	Holds Holds

	box     *state.Box
	journal Journal
	locks   map[string]*watchedLock
	// configured says that the config's locks are in the store.
	configured bool
	// booted is the boot time as the clock first gave it. clockStepped says that it has moved since.
	booted       time.Time
	clockStepped bool
}

// New returns one that must be opened.
func New(box *state.Box) *Manager {
	return &Manager{box: box, locks: map[string]*watchedLock{}, booted: box.Host.Booted()}
}

// Open begins to watch the locks that the state has, even if that is only the last known one.
func (m *Manager) Open(tx *state.Tx, journal Journal) {
	m.journal = journal
	m.track(tx)
}

// Close closes the files.
func (m *Manager) Close(*state.Tx) {
	for _, l := range m.locks {
		l.file.Close()
	}
}

// Watching reports whether there is any file to read.
func (m *Manager) Watching(*state.View) bool { return len(m.locks) > 0 }

// watchedLock is a legacy lock file as it was last read.
type watchedLock struct {
	lease.Lock
	file     *compat.Lock
	sighting compat.Sighting
	// touched says that dibs has written the file since.
	touched bool
	// held is the line as a holder, or nil if it blocks nothing.
	held *lease.Held
	// conflicts are the holds that the line has been reported to be in conflict with.
	conflicts []lease.HoldID
	// problem is why dibs's own line could not be written.
	problem error
	// journaled is the revision that the journal has.
	journaled int64
}

func (l *watchedLock) ours() bool {
	return l.sighting.Present && slices.Contains(l.Written, l.sighting.Digest)
}

func (l *watchedLock) dismissed() bool {
	provedAlive := l.Dismissed.Verdict == lease.Undecidable && l.sighting.Verdict == lease.Alive
	return l.sighting.Present && l.Dismissed.Stamp == l.sighting.Stamp && !provedAlive
}

func (l *watchedLock) covers(h lease.Hold) bool { return slices.ContainsFunc(l.Tied(), h.Covers) }

// track keeps one watchedLock for each lock in the store.
func (m *Manager) track(tx *state.Tx) {
	for path, l := range m.locks {
		if lock, ok := tx.Locks[tx.Self][path]; !ok || lock.Owner != l.Owner {
			l.file.Close()
			delete(m.locks, path)
		}
	}
	for path, lock := range tx.Locks[tx.Self] {
		if m.locks[path] == nil {
			m.locks[path] = &watchedLock{file: compat.Open(path, lock.Owner.ID, lock.Group)}
		}
		m.locks[path].Lock = lock
	}
}

// follow is track, unless the store may still lack locks that the journal has.
func (m *Manager) follow(tx *state.Tx) {
	if tx.Current() {
		m.track(tx)
	}
}

// put stores the next version of a lock's record.
func (m *Manager) put(tx *state.Tx, lock lease.Lock) error {
	defer m.follow(tx)
	return tx.Write(func(c *store.Change) { putLock(c, lock) })
}

func putLock(c *store.Change, lock lease.Lock) {
	lock.Revision++
	c.PutLock(lock)
}
