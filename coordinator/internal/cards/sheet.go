package cards

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// tally sums up probes for the page's plots. It asks for none of its own.
type tally struct {
	// from is the start of the sheet in hand.
	from  time.Time
	cards []cardTally
	// counted is when the last probe that it has was taken, and saved when the sheet was last sent to the store.
	counted, saved time.Time
	unsaved        bool
}

const marksOnASheet = int(lease.SheetLength / lease.MarkLength)

type cardTally struct {
	id                  string
	utilization, memory means
}

// means has a percentage for each mark of a sheet.
type means [marksOnASheet]struct{ sum, count int }

func (m *means) add(mark, percent int) {
	m[mark].sum += min(max(percent, 0), 100)
	m[mark].count++
}

func (m *means) marks() []byte {
	marks := bytes.Repeat([]byte{lease.NoMark}, len(m))
	for i, mean := range m {
		if mean.count > 0 {
			marks[i] = byte((mean.sum + mean.count/2) / mean.count)
		}
	}
	return marks
}

// covers reports whether a time is on the sheet in hand. The wall clock decides, because it names the sheet.
func (t *tally) covers(at time.Time) bool {
	return !at.Before(t.from) && at.Before(t.from.Add(lease.SheetLength))
}

func (t *tally) count(slots []lease.Slot, taken time.Time) {
	if !t.covers(taken) {
		t.from, t.cards = taken.Truncate(lease.MarkLength), nil
	}
	t.counted = taken
	mark := int(taken.Sub(t.from) / lease.MarkLength)
	for _, slot := range slots {
		r := slot.Reading
		if r.Fault != "" {
			continue
		}
		if r.Utilization != nil {
			t.card(slot.Card.ID()).utilization.add(mark, *r.Utilization)
			t.unsaved = true
		}
		if r.Used != nil && r.Total != nil && *r.Total > 0 {
			t.card(slot.Card.ID()).memory.add(mark, int(*r.Used*100 / *r.Total))
			t.unsaved = true
		}
	}
}

func (t *tally) card(id string) *cardTally {
	i := slices.IndexFunc(t.cards, func(c cardTally) bool { return c.id == id })
	if i < 0 {
		i = len(t.cards)
		t.cards = append(t.cards, cardTally{id: id})
	}
	return &t.cards[i]
}

func (t *tally) sheet() lease.Sheet {
	sheet := lease.Sheet{From: t.from.UTC()}
	for _, c := range t.cards {
		sheet.Cards = append(sheet.Cards, lease.CardMarks{Card: c.id, Utilization: c.utilization.marks(), Memory: c.memory.marks()})
	}
	return sheet
}

// keepSheet counts probes only while a card is held, so that a look at an idle box writes nothing.
func (m *Manager) keepSheet(tx *state.Tx, held bool) {
	const saveEvery = time.Minute
	t, taken := &m.tally, m.inventory.Taken
	if held && taken.After(t.counted) && time.Since(taken) < lease.MarkLength {
		if !t.covers(taken) {
			m.saveSheet(tx)
		}
		t.count(m.inventory.Slots, taken)
	}
	if time.Since(t.saved) >= saveEvery {
		m.saveSheet(tx)
	}
}

// saveSheet writes beside the passes. A write that fails is made good by the next, which has the whole sheet again.
func (m *Manager) saveSheet(tx *state.Tx) {
	if !m.tally.unsaved || tx.Outage != nil {
		return
	}
	m.tally.unsaved, m.tally.saved = false, time.Now()
	store, self, sheet := tx.Store(), tx.Self, m.tally.sheet()
	m.box.Go("sheet", func(ctx context.Context) {
		if err := store.PutSheet(ctx, self, sheet); err != nil {
			m.box.Log.Debug("cannot save the cards' load", "error", err)
		}
	})
}
