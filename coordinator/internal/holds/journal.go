package holds

import (
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// Record copies a hold, or a request as a hold with no cards, into the journal, if this box has a part in it.
func (m *Manager) Record(tx *state.Tx, h lease.Hold) error {
	if h.Box != tx.Self && h.Granter() != tx.Self {
		return nil
	}
	mark := journal.MarkOf(h)
	if known, ok := m.journaled[h.ID]; ok && known == mark {
		return nil
	}
	err := m.journal.Put(h, tx.Self)
	// Nothing but the journal would bring a timed reservation back after a reboot and a restore. The rest is flushed on the next tick.
	if err == nil && h.Timed() {
		err = m.journal.Flush()
	}
	if err == nil {
		m.journaled[h.ID] = mark
		return nil
	}
	// Left there, a grant for another box would be made by the next recovery, whoever had its cards by then.
	if _, held := tx.Claims[h.ID]; !held && h.Box != tx.Self {
		m.journaled[h.ID] = journal.Mark{Granted: true}
		_ = m.Unrecord(tx, h.ID) // the next tick tries again
	}
	return advice.OnDisk(err)
}

// Unrecord takes an entry out of the journal. If that fails, the next tick tries again.
func (m *Manager) Unrecord(_ *state.Tx, id lease.HoldID) error {
	err := m.journal.Remove(id)
	if err == nil {
		delete(m.journaled, id)
	}
	return err
}

// WasGranted is the journal's word, which is later than the last known state.
func (m *Manager) WasGranted(_ *state.View, id lease.HoldID) bool { return m.journaled[id].Granted }

// untold reports whether a hold's client cannot have heard of it, because it is journaled before the client is told.
func (m *Manager) untold(v *state.View, h lease.Hold) bool {
	mark, ok := m.journaled[h.ID]
	return ok && !mark.Granted && h.Box == v.Self
}

// mirror brings the journal up to date with what other boxes have done. What it cannot write, the next call tries again.
func (m *Manager) mirror(tx *state.Tx) {
	for id, h := range state.InOrder(tx.Claims) {
		if _, released := m.postponed[id]; !released && !m.untold(tx.View, h) {
			_ = m.Record(tx, h)
		}
	}
	var missing, spent []lease.HoldID
	// A job waits in the spool.
	for _, r := range tx.Index.Waiters() {
		if _, journaled := m.journaled[r.ID]; !journaled && r.Box == tx.Self {
			missing = append(missing, r.ID)
		}
	}
	for id, mark := range m.journaled {
		if _, held := tx.Claims[id]; !held && (mark.Granted || !tx.Live(id)) && !m.isNewcomer(id) {
			spent = append(spent, id)
		}
	}
	slices.Sort(spent)
	for _, id := range missing {
		_ = m.Record(tx, lease.Hold{Request: tx.Requests[id]})
	}
	for _, id := range spent {
		_ = m.Unrecord(tx, id)
	}
}

// flushJournal leaves what it cannot flush for the next tick.
func (m *Manager) flushJournal() {
	err := m.journal.Flush()
	if err != nil && m.unflushed == nil {
		m.box.Log.Error("cannot flush the journal", "error", err)
	}
	m.unflushed = err
}

// Unflushed is a notice for as long as the journal cannot be flushed, or "".
func (m *Manager) Unflushed(*state.View) string {
	if m.unflushed == nil {
		return ""
	}
	return fmt.Sprintf("the journal cannot be flushed, so after a reboot only the store would know of some holds and watched locks: %v", m.unflushed)
}

// The next coordinator may be another user's, with another store. All that it knows of live work is in files that a cleaner of /tmp may delete.

func (m *Manager) mendJournal() {
	lost, err := m.journal.Mend()
	if lost == 0 {
		return
	}
	// A write that keeps failing is tried on every tick.
	if time.Since(m.cleaned) > time.Minute {
		m.box.Log.Warn("something has deleted entries of the journal, which are written again", "entries", lost, "error", err)
	}
	m.cleaned = time.Now()
}

// RenewJournal makes its files too young to be cleaned.
func (m *Manager) RenewJournal(*state.Tx) {
	if err := m.journal.Renew(); err != nil {
		m.box.Log.Warn("cannot renew the journal", "error", err)
	}
}

// Cleaned is when files of the journal were last found to be gone, or zero.
func (m *Manager) Cleaned(*state.View) time.Time { return m.cleaned }
