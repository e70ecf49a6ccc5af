// Package drains keeps the record of why a box makes no new grants: an administrator's drain, or a migration.
// The store and the journal each have a copy, and the later one counts.
package drains

import (
	"cmp"
	"context"
	"slices"
	"strings"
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
	switch stored, merged := tx.Drains[tx.Self], tx.DrainOf(tx.Self); {
	case stored.Serial < merged.Serial:
		merged.Box = tx.Self
		c.PutDrain(merged)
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

// Set drains a box or some of its cards, or resumes them.
func (m *Manager) Set(ctx context.Context, who peer.Peer, q *protocol.DrainQuery, draining bool) error {
	if err := q.Validate(); err != nil {
		return err
	}
	return m.box.Do(ctx, func(tx *state.Tx) error {
		box, cards, err := m.Find(tx.View, q)
		if err != nil {
			return err
		}
		if tx.Incompatible(box.ID) {
			return protocol.Errorf(protocol.ProtocolMismatch, "%s", tx.Silence(box.ID, box.Name)).With("run the command there")
		}
		if lack := tx.Lacks(box.ID, protocol.CardDrains); lack != nil && len(cards) > 0 {
			return lack
		}
		m.box.Log.Warn("drain", "box", box.Name, "cards", lease.CardIDs(cards), "draining", draining, "by", who.User.Name, "reason", q.Reason)
		return tx.Write(func(c *store.Change) {
			drain, now := tx.DrainOf(box.ID), time.Now().UTC()
			switch {
			case len(cards) > 0:
				drain.Cards, drain.CardsSerial = slices.Clone(drain.Cards), max(drain.CardsSerial+1, now.UnixMicro())
				for _, card := range cards {
					drain.Cards = setCard(drain.Cards, store.DrainedCard{Card: card, By: who.User, Since: now, Reason: q.Reason}, draining)
				}
			case drain.Draining != draining, draining && q.Reason != "":
				drain.Draining, drain.By, drain.Since, drain.Reason = draining, who.User, now, q.Reason
			default:
				return
			}
			putDrain(c, box.ID, drain)
		})
	})
}

// setCard leaves the reason of a card that is drained again without one.
func setCard(drained []store.DrainedCard, d store.DrainedCard, draining bool) []store.DrainedCard {
	same := func(other store.DrainedCard) bool { return other.Covers(d.Card) }
	if draining && d.Reason == "" && slices.ContainsFunc(drained, same) {
		return drained
	}
	if drained = slices.DeleteFunc(drained, same); draining {
		return append(drained, d)
	}
	return drained
}

// Find returns the box and the cards that a query is about. The name of a GPU stands for its MIG slices.
func (m *Manager) Find(v *state.View, q *protocol.DrainQuery) (box store.Box, cards []lease.Card, err error) {
	if box, err = v.FindBox(q.Box, q.Cards); err != nil {
		return box, nil, err
	}
	for _, name := range q.Cards {
		found := slices.DeleteFunc(slices.Clone(box.Cards), func(c lease.Card) bool { return !c.IsPartOf(strings.TrimSpace(name)) })
		if len(found) == 0 {
			return box, nil, protocol.Errorf(protocol.Impossible, "there is no card %q; %s offers %s", name, box.Name, cmp.Or(lease.CardIDs(box.Cards), "none")).With("to see them:  dibs status")
		}
		cards = append(cards, found...)
	}
	return box, cards, nil
}
