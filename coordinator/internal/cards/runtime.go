package cards

import (
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/runtimes"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

func (m *Manager) usesRuntime(card lease.Card) bool { return m.box.Config.Runtime.Uses(card.AnswersTo) }

// HasRuntime reports whether one is configured.
func (m *Manager) HasRuntime() bool { return m.runtime != nil }

// ModelsOn returns the runtime's last answer, if it uses any of these cards.
func (m *Manager) ModelsOn(_ *state.View, cards []lease.Card) lease.Models {
	for _, slot := range m.inventory.Slots {
		if slot.Models.State != lease.NoRuntime && slices.ContainsFunc(cards, slot.Card.Overlaps) {
			return slot.Models
		}
	}
	return lease.Models{}
}

// Unloading reports whether some card waits for the runtime's models to leave it.
func (m *Manager) Unloading(*state.View) bool {
	return slices.ContainsFunc(m.inventory.Slots, func(s lease.Slot) bool { return s.Unloading })
}

func (m *Manager) beginUnload(tx *state.Tx, leaving lease.Hold) {
	if !m.box.Config.Runtime.Unload || m.runtimeInUse(m.Holders.Holders(tx.View), leaving.ID) {
		return
	}
	for i, slot := range m.inventory.Slots {
		if leaving.Covers(slot.Card) && m.usesRuntime(slot.Card) {
			m.inventory.Slots[i].Unloading = true
			m.wanted.Ring()
		}
	}
}

// runtimeInUse reports whether anybody but the hold that is leaving has one of the runtime's cards.
// An unload cannot be confined to a card, and would take their model too.
func (m *Manager) runtimeInUse(holders []lease.Held, leaving lease.HoldID) bool {
	return slices.ContainsFunc(holders, func(h lease.Held) bool {
		uses := func(s lease.Slot) bool { return m.usesRuntime(s.Card) && h.Covers(s.Card) }
		return h.ID != leaving && !m.lapsed(h) && slices.ContainsFunc(m.inventory.Slots, uses)
	})
}

// lapsed is true of a reservation that nothing but a loaded model keeps past its deadline.
func (m *Manager) lapsed(h lease.Held) bool {
	if !h.Overdue(time.Now()) || h.Remote() && h.Judgement.Verdict == lease.Undecidable {
		return false
	}
	return !slices.ContainsFunc(m.inventory.Slots, func(s lease.Slot) bool {
		return h.Covers(s.Card) && (len(s.Reading.Uses) > 0 || s.Reading.Unexplained > 0)
	})
}

// reviewUnload acts on a probe that has just landed. An unload is done only when the card's measured memory has fallen.
func (m *Manager) reviewUnload(tx *state.Tx) {
	const askAgainAfter = 10 * time.Second
	if !m.box.Config.Runtime.Unload {
		return
	}
	answer, holders := m.inventory.Models, m.Holders.Holders(tx.View)
	loaded, inUse := answer.State == lease.ModelLoaded, m.runtimeInUse(holders, "")
	for i := range m.inventory.Slots {
		slot := &m.inventory.Slots[i]
		lapsed := slices.ContainsFunc(holders, func(h lease.Held) bool { return h.Covers(slot.Card) && m.lapsed(h) })
		fresh := slot.Models.Asked.After(slot.Vacated.At)
		// With no answer, only a measurement can tell, or the runtime's not running at all.
		gone := slot.Models.State == lease.NoModel || !loaded && (slot.Reading.Used != nil || answer.Down)
		switch {
		case inUse || fresh && gone && !slot.Reading.RuntimeResident:
			slot.Unloading = false
		case lapsed && slot.Models.State == lease.ModelLoaded:
			slot.Unloading = true
		}
	}
	if !m.Unloading(tx.View) {
		m.unloadAsked = time.Time{}
	} else if loaded && time.Since(m.unloadAsked) > askAgainAfter {
		m.askToUnload(answer)
	}
}

func (m *Manager) askToUnload(answer runtimes.Answer) {
	if !m.unloader.TryLock() {
		return
	}
	m.unloadAsked = time.Now()
	m.box.Log.Info("unloading between holders", "models", answer.Detail)
	m.box.Go("unload", func(ctx context.Context) {
		defer m.unloader.Unlock()
		if err := m.runtime.Unload(ctx, answer); err != nil {
			m.box.Log.Warn("cannot unload", "error", err)
		}
		m.wanted.Ring()
	})
}
