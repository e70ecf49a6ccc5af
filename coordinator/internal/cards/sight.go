package cards

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// A box tells the others what its last probe saw, as its sight. They ask for a new one through the store, so an idle box is never probed.

// Tell adds this box's sight to a change, if the lab lacks it. about adds what is not about the cards.
func (m *Manager) Tell(tx *state.Tx, c *store.Change, about func() store.Sight) {
	ask := tx.Asked(tx.Self)
	switch {
	case m.declared && ask > m.answered:
		m.answered, m.news = ask, true
	case !m.declared && (ask > m.asked || !m.inventory.Probed && m.current == nil):
		m.wanted.Ring()
	}
	if !m.news || !m.inventory.Probed {
		return
	}
	old, told := tx.Sights[tx.Self]
	sight := about()
	sight.Partial, sight.Slowest = m.inventory.Partial, m.inventory.Slowest.Round(time.Second)
	sight.Answers = max(m.answered, old.Answers)
	for _, slot := range m.inventory.Slots {
		sight.Cards = append(sight.Cards, slot.Sighting(time.Now()))
	}
	m.news = !told || !alike(sight, old)
	if m.news {
		c.PutSight(tx.Self, sight)
	}
}

// Recheck has the next Tell look for news, which time alone can bring.
func (m *Manager) Recheck(*state.Tx) { m.news = true }

func alike(a, b store.Sight) bool {
	sameLine := func(a, b lease.Held) bool {
		return a.ID == b.ID && a.Judgement.Verdict == b.Judgement.Verdict && a.Stale == b.Stale && a.Conflict == b.Conflict
	}
	return a.Partial == b.Partial && a.Slowest == b.Slowest && a.Answers == b.Answers && (a.Notice == "") == (b.Notice == "") &&
		slices.EqualFunc(a.Legacy, b.Legacy, sameLine) && slices.EqualFunc(a.Cards, b.Cards, lease.Sighting.Resembles)
}

func hasProbes(box store.Box) bool {
	return slices.ContainsFunc(box.Cards, func(c lease.Card) bool { return c.Vendor != lease.Unprobed })
}

// SlotsOf lists the cards of any box. Of another's, it has only the sizes and the wiring.
func (m *Manager) SlotsOf(v *state.View, box lease.BoxID) []lease.Slot {
	if box == v.Self {
		return m.inventory.Slots
	}
	return Sighted(v, box, false, time.Time{})
}

// Sighted lists another box's cards. Unless its sight is fresh, only their sizes are taken from it.
func Sighted(v *state.View, box lease.BoxID, fresh bool, now time.Time) (slots []lease.Slot) {
	sight := v.Sights[box]
	for _, card := range v.Boxes[box].Cards {
		var sighting lease.Sighting
		var taken time.Time
		if i := slices.IndexFunc(sight.Cards, func(s lease.Sighting) bool { return s.Key == card.Key }); i >= 0 && fresh {
			sighting, taken = sight.Cards[i], now
		} else if i >= 0 {
			sighting.Total = sight.Cards[i].Total
		}
		sighting.Uses = slices.DeleteFunc(slices.Clone(sighting.Uses), func(u lease.Use) bool { return u.Hold != "" && !v.Live(u.Hold) })
		slot := sighting.Slot(card, taken)
		slot.Wiring = v.Boxes[box].Wiring[card.Key]
		slots = append(slots, slot)
	}
	return slots
}

// Asks has, for each box, the revision of the ask that its sight must answer to count as fresh.
type Asks map[lease.BoxID]int64

// Ask has other boxes look at their cards, and waits a moment for them.
func (m *Manager) Ask(ctx context.Context, p Patience, among func(*state.View, lease.BoxID) bool) (Asks, error) {
	asks := Asks{}
	var limit time.Duration
	err := m.box.Do(ctx, func(tx *state.Tx) error {
		boxes := slices.DeleteFunc(tx.Others(), func(box store.Box) bool {
			return !among(tx.View, box.ID) || tx.Silence(box.ID, box.Name) != "" || !hasProbes(box) && len(tx.Locks[box.ID]) == 0
		})
		// If this fails, so does whatever the caller does next.
		_ = tx.Write(func(c *store.Change) {
			for _, box := range boxes {
				if tx.Asked(box.ID) <= tx.Sights[box.ID].Answers {
					c.Ask(box.ID)
				}
			}
		})
		for _, box := range boxes {
			asks[box.ID] = tx.Asked(box.ID)
			limit = max(limit, min(p.usual+2*tx.Sights[box.ID].Slowest, p.abroad))
		}
		return nil
	})
	if err != nil || len(asks) == 0 {
		return asks, err
	}
	return asks, m.box.Await(ctx, limit, func(v *state.View) bool {
		for box, revision := range asks {
			if v.Sights[box].Answers < revision && v.Outage == nil {
				return false
			}
		}
		return true
	})
}

// Look is Refresh for a report.
func (m *Manager) Look(ctx context.Context) error { return m.Refresh(ctx, ForReport) }

// Survey has this box and those in among probe their cards, at the same time.
func (m *Manager) Survey(ctx context.Context, p Patience, among func(*state.View, lease.BoxID) bool) (Asks, error) {
	var asks Asks
	var asking sync.WaitGroup
	asking.Go(func() { asks, _ = m.Ask(ctx, p, among) }) // a box that has not answered shows as that
	err := m.Refresh(ctx, p)
	refreshed := time.Now()
	asking.Wait()
	// The wait for a slow box has outdated this one's probe.
	if err == nil && time.Since(refreshed) > lease.ProbeLife/2 {
		err = m.Look(ctx)
	}
	return asks, err
}
