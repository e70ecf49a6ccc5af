package lockfiles

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// CheckTemplates is the part of reading the config that package config cannot do.
func CheckTemplates(legacy config.Legacy) error {
	for _, lock := range append([]config.Lock{{Dialect: legacy.Dialect}}, legacy.Locks...) {
		if err := checkTemplate(lease.DialectEdit(lock.Dialect)); err != nil {
			return err
		}
	}
	return nil
}

func checkTemplate(edit lease.DialectEdit) error {
	if err := compat.CheckTemplate(lease.Dialect{}.With(edit).Template); err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "bad value for legacy.template: %w", err)
	}
	return nil
}

// Recover adds the locks that only the journal knows, and then those of the config.
func (m *Manager) Recover(tx *state.Tx) error {
	entries, err := m.journal.Locks(slices.Collect(maps.Keys(tx.Locks[tx.Self])))
	if err != nil {
		return err
	}
	locks := map[string]lease.Lock{}
	maps.Copy(locks, tx.Locks[tx.Self])
	for _, entry := range entries {
		lock := entry.Lock
		stored, ok := locks[lock.Path]
		asked := protocol.LockChange{Path: lock.Path, Dialect: lease.DialectEdit{File: &lock.Dialect.File}}
		if ok && stored.Revision >= lock.Revision || asked.Validate() != nil {
			continue
		}
		// Any user can write to the journal, and must not gain another's rights by naming them there.
		if entry.Writer != "0" && entry.Writer != peer.Self().ID {
			lock.Owner, lock.Group = peer.Known(entry.Writer), ""
		}
		lock.Box = tx.Self
		tx.Rebind(lock.Cards)
		locks[lock.Path] = lock
	}
	// The config has its say once: what people change later is in the journal.
	legacy := m.box.Config.Legacy
	if m.configured {
		legacy = config.Legacy{}
	}
	for _, entry := range legacy.Locks {
		lock, ok := locks[entry.Path]
		if !ok {
			lock = lease.Lock{Box: tx.Self, Path: entry.Path, Owner: peer.Self(), Mode: lease.Observe}
		}
		if !slices.Equal(lock.Names, entry.Cards) && (len(entry.Cards) > 0 || !ok) {
			lock.Names, lock.Cards = entry.Cards, nil
		}
		locks[entry.Path] = lock
	}

	for path, lock := range locks {
		lock = withDialect(lock, lease.DialectEdit(legacy.DialectOf(path)))
		if stored, ok := tx.Locks[tx.Self][path]; !ok || fmt.Sprint(stored) != fmt.Sprint(lock) {
			if err := m.put(tx, lock); err != nil {
				return err
			}
		}
	}
	m.configured = true
	m.track(tx)
	return nil
}

func withDialect(lock lease.Lock, edit lease.DialectEdit) lease.Lock {
	lock.Dialect = lock.Dialect.With(edit)
	// dibs cannot keep a flock for a job while no coordinator runs.
	if lock.Dialect.Flock {
		lock.Mode = lease.Observe
	}
	return lock
}

// record brings the journal up to date. It returns the first failure, and the next call tries again.
func (m *Manager) record() error {
	for _, l := range m.locks {
		if l.journaled != l.Revision {
			if err := m.journal.PutLock(l.Lock); err != nil {
				return advice.OnDisk(err)
			}
			l.journaled = l.Revision
		}
	}
	return nil
}
