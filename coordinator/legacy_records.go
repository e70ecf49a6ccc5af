package coordinator

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

func self() lease.User { return peer.Known(holder.Self()) }

// checkTemplates is the part of reading the config that package config cannot do.
func checkTemplates(legacy config.Legacy) error {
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

// rediscoverLocks adds the locks that only the journal knows, and then those of the config.
func (d *daemon) rediscoverLocks() error {
	entries, err := d.journal.Locks(slices.Collect(maps.Keys(d.state.Locks[d.id])))
	if err != nil {
		return err
	}
	locks := map[string]lease.Lock{}
	maps.Copy(locks, d.state.Locks[d.id])
	for _, entry := range entries {
		lock := entry.Lock
		if stored, ok := locks[lock.Path]; ok && stored.Revision >= lock.Revision || (protocol.LockChange{Path: lock.Path, Dialect: lease.DialectEdit{File: &lock.Dialect.File}}).Validate() != nil {
			continue
		}
		// Any user can write to the journal, and must not gain another's rights by naming them there.
		if entry.Writer != "0" && entry.Writer != self().ID {
			lock.Owner, lock.Group = peer.Known(entry.Writer), ""
		}
		lock.Box = d.id
		d.rebind(lock.Cards)
		locks[lock.Path] = lock
	}
	// The config has its say once: what people change later is in the journal.
	legacy := d.config.Legacy
	if d.configured {
		legacy = config.Legacy{}
	}
	for _, entry := range legacy.Locks {
		lock, ok := locks[entry.Path]
		if !ok {
			lock = lease.Lock{Box: d.id, Path: entry.Path, Owner: self(), Mode: lease.Observe}
		}
		if !slices.Equal(lock.Names, entry.Cards) && (len(entry.Cards) > 0 || !ok) {
			lock.Names, lock.Cards = entry.Cards, nil
		}
		locks[entry.Path] = lock
	}

	for path, lock := range locks {
		lock = withDialect(lock, lease.DialectEdit(legacy.DialectOf(path)))
		if stored, ok := d.state.Locks[d.id][path]; !ok || fmt.Sprint(stored) != fmt.Sprint(lock) {
			if err := d.write(func(c *store.Change) { putLock(c, lock) }); err != nil {
				return err
			}
		}
	}
	d.configured = true
	d.trackLocks()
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

// recordLocks brings the journal up to date. It returns the first failure, and the next call tries again.
func (d *daemon) recordLocks() error {
	for _, l := range d.locks {
		if l.journaled != l.Revision {
			if err := d.journal.PutLock(l.Lock); err != nil {
				return explainDisk(err)
			}
			l.journaled = l.Revision
		}
	}
	return nil
}
