package state

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Tx is the lock, held by one who may change things.
type Tx struct{ *View }

// MostConflicts is how often a change is built again because the store moved meanwhile.
const MostConflicts = 64

// ErrOutdated means that a fact has changed since a grant was planned. The next plan will know.
var ErrOutdated = compat.ErrChanged

// Begin starts a change, which is decided on the state as it is now.
func (tx *Tx) Begin() *store.Change { return tx.store.Begin() }

// Commit may return nil and yet leave an outage behind, if the store was lost just after the write.
func (tx *Tx) Commit(change *store.Change) error {
	if change.Size() == 0 {
		return nil
	}
	if tx.Outage != nil {
		return tx.Outage.Err
	}
	if err := tx.CheckIntact(); err != nil {
		return err
	}
	tx.LastWrite = time.Now()
	failed := tx.Checked(change.Commit(tx.box.Life))
	// After a conflict too, the state must show what the store now has.
	unsynced := tx.sync()
	return cmp.Or(failed, unsynced)
}

// Write commits the change that build describes, and builds it again if the store moved meanwhile.
func (tx *Tx) Write(build func(*store.Change)) error {
	return tx.WriteOr(func(c *store.Change) error {
		build(c)
		return nil
	})
}

// WriteOr is Write for a build that may refuse.
func (tx *Tx) WriteOr(build func(*store.Change) error) error {
	for conflicts := 0; tx.Outage == nil; conflicts++ {
		change := tx.Begin()
		if err := build(change); err != nil {
			return err
		}
		if err := tx.Commit(change); !errors.Is(err, store.ErrConflict) || conflicts == MostConflicts {
			return err
		}
	}
	return tx.Outage.Err
}

// Import adds records to the store, in as many transactions as they need.
func (tx *Tx) Import(records store.Records) error {
	return tx.Checked(store.Import(tx.box.Life, tx.conn.Client, records))
}

// Conn is the connection to the store.
func (tx *Tx) Conn() *lab.Conn { return tx.conn }

// Recovered notes that this load of the state has been checked against the box's own files.
func (tx *Tx) Recovered(loads int) { tx.recovered = loads }

// CheckIntact stops the coordinator if a folder has been taken from under it. A lab's link looks after its own member.
func (tx *Tx) CheckIntact() error {
	b := tx.box
	err := b.Intact()
	if err == nil && tx.conn != nil && !b.link.Shared() {
		err = tx.conn.Intact()
	}
	if errors.Is(err, folders.ErrTakenOver) {
		b.Log.Info("the system service is taking over")
		b.Stop(ErrStopped)
	} else if err != nil {
		b.Stop(err)
	}
	return err
}

// sync is no error during an outage, or when it finds one: the state then stays as it was.
func (tx *Tx) sync() error {
	if tx.Outage == nil && tx.conn.Client.Ctx().Err() != nil {
		tx.lose(ErrDisconnected)
	}
	if tx.Outage != nil {
		return nil
	}
	state, err := tx.store.Sync(tx.box.Life)
	// Even a Sync that fails may have changed the state.
	defer tx.reindex()
	switch {
	case tx.box.Life.Err() != nil:
		return tx.box.Gone()
	case errors.Is(err, store.ErrUnreachable):
		tx.lose(err)
		return nil
	case err != nil:
		return Unreachable(err)
	}
	tx.State = state
	if err := tx.box.link.Heed(state.Roster); err != nil {
		tx.lose(err)
	}
	return nil
}

// reindex brings the index up to the state.
func (tx *Tx) reindex() {
	ids, all := tx.Touched()
	if all {
		tx.Index, tx.changed, tx.allChanged = queue.New(tx.Requests), nil, true
		return
	}
	for _, id := range ids {
		tx.Index.Update(id, tx.Requests)
	}
	if !tx.allChanged {
		tx.changed = append(tx.changed, ids...)
	}
}

// Changed lists the ids whose request, claim or tombstone has changed since the last call, or says that any may have.
func (tx *Tx) Changed() (ids []lease.HoldID, all bool) {
	ids, all = tx.changed, tx.allChanged
	tx.changed, tx.allChanged = nil, false
	return ids, all
}

// Remember copies the state to disk now and then, for a start without a quorum. A large state is copied less often.
func (tx *Tx) Remember() {
	if tx.Revision != tx.remembered && !time.Now().Before(tx.rememberAt) {
		tx.remember()
	}
}

func (tx *Tx) remember() {
	b := tx.box
	if !b.link.Shared() || tx.recovered == 0 {
		return
	}
	began := time.Now()
	records, heard := tx.Records(), *b.heard.Load()
	tx.remembered, tx.rememberAt = tx.Revision, began.Add(max(2*time.Second, 200*time.Since(began)))
	select {
	case <-b.lastKnown:
	default:
	}
	b.lastKnown <- func() {
		if err := b.link.Remember(records, heard); err != nil && b.link.Shared() {
			b.Log.Warn("cannot keep the last known state", "error", err)
		}
	}
}

func (b *Box) writeLastKnown(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case write := <-b.lastKnown:
			write()
		case <-ctx.Done():
		}
	}
}
