// Package drains keeps the record of why a box makes no new grants: an administrator's drain, or a migration.
// The store and the journal each have a copy, and the later one counts.
package drains

import (
	"context"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Journal has this box's copy.
type Journal interface {
	Drain() store.Drain
	PutDrain(store.Drain) error
}

// Manager has no state of its own: the view has both copies.
type Manager struct {
	box     *state.Box
	journal Journal
}

// New returns one that must be opened.
func New(box *state.Box) *Manager { return &Manager{box: box} }

// Open reads the journal's copy.
func (m *Manager) Open(tx *state.Tx, journal Journal) {
	m.journal, tx.JournaledDrain = journal, journal.Drain()
}

// Reconcile brings the earlier copy up to the later.
func (m *Manager) Reconcile(tx *state.Tx, c *store.Change) {
	switch stored := tx.Drains[tx.Self]; {
	case stored.Serial < tx.JournaledDrain.Serial:
		tx.JournaledDrain.Box = tx.Self
		c.PutDrain(tx.JournaledDrain)
	case stored.Serial > tx.JournaledDrain.Serial:
		// If this fails, the next pass tries again.
		if err := m.journal.PutDrain(stored); err == nil {
			tx.JournaledDrain = stored
		}
	}
}

// putDrain stores the next version of a box's record.
func putDrain(c *store.Change, box lease.BoxID, drain store.Drain) {
	drain.Box, drain.Serial = box, max(drain.Serial+1, time.Now().UnixMicro())
	c.PutDrain(drain)
}

// Set drains a box, or resumes it.
func (m *Manager) Set(ctx context.Context, who peer.Peer, name string, draining bool) error {
	return m.box.Do(ctx, func(tx *state.Tx) error {
		box, err := tx.FindBox(name, nil)
		if err != nil {
			return err
		}
		if tx.Incompatible(box.ID) {
			return protocol.Errorf(protocol.ProtocolMismatch, "%s", tx.Silence(box.ID, box.Name)).With("run the command there")
		}
		return tx.Write(func(c *store.Change) {
			if drain := tx.DrainOf(box.ID); drain.Draining != draining {
				m.box.Log.Warn("drain", "box", box.Name, "draining", draining, "by", who.User.Name)
				drain.Draining, drain.By, drain.Since = draining, who.User, time.Now().UTC()
				putDrain(c, box.ID, drain)
			}
		})
	})
}
