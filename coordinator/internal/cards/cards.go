// Package cards knows the box's cards: which there are, what the last probe saw on them, and what a model runtime keeps there.
// It also turns the names that people give into cards, for this box or another.
package cards

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/gpu"
	"github.com/dibs-gpu/dibs/coordinator/internal/runtimes"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// Prober reads the cards. Package gpu has the real one.
type Prober interface {
	Probe(ctx context.Context, models lease.MiB, occasion gpu.Occasion) gpu.Result
}

// Holders lists whoever blocks a card of this box.
type Holders interface {
	Holders(*state.View) []lease.Held
}

// Manager owns the inventory.
type Manager struct {
	Holders Holders

	box     *state.Box
	runtime *runtimes.Runtime
	// declared says that there is nothing to probe or ask.
	declared bool
	// wanted rings for a probe that somebody waits for, and due for a routine one.
	wanted, due state.Bell
	// unloader is held while the runtime is being asked to unload.
	unloader sync.Mutex

	// The box's lock guards the rest.
	inventory Inventory
	// current is closed when the probe in flight has landed, and next when the one after it has.
	current, next chan struct{}
	// landed says that no pass has seen the last probe yet, and news that the other boxes may not have.
	landed, news bool
	// asked is the last ask from another box that a probe began after, and answered the last that one has landed for.
	asked, answered int64
	unloadAsked     time.Time
	lastOrder       int64
	tally           tally
}

// Inventory is the box's cards as the last probe saw them.
type Inventory struct {
	Slots []lease.Slot
	// Wiring has that of the slots which have any. Excluded are the cards that the config leaves out of Slots.
	Wiring   map[lease.CardKey]lease.Wiring
	Excluded []lease.Card
	// Partial says that there may be more, and Probed is false while Slots only repeats the store.
	Partial, Probed bool
	Notice          string
	Taken           time.Time
	// Models is the runtime's last answer.
	Models runtimes.Answer
	// Slowest is the longest that a sound probe has taken, and Call how long the last one's quickest call took.
	Slowest, Call time.Duration
}

// New returns a Manager that has no cards until it is opened.
func New(box *state.Box) *Manager {
	m := &Manager{box: box, runtime: runtimes.New(box.Config.Runtime), wanted: state.NewBell(), due: state.NewBell(), next: make(chan struct{})}
	m.declared = box.Config.Cards > 0 && m.runtime == nil
	return m
}

// Open begins with the cards that the store knows.
func (m *Manager) Open(tx *state.Tx, prober Prober) {
	m.inventory.Partial = true
	for _, card := range tx.Boxes[tx.Self].Cards {
		if card.Vendor != lease.Unprobed && !m.excludes(card) {
			m.inventory.Slots = append(m.inventory.Slots, lease.Slot{Card: card, Wiring: tx.Boxes[tx.Self].Wiring[card.Key]})
		}
	}
	if m.box.Config.Cards > 0 {
		unasked := runtimes.Answer{Models: lease.Models{State: lease.NoAnswer, Detail: "it has not been asked yet"}}
		m.land(tx, prober.Probe(m.box.Life, 0, gpu.Demand), unasked)
	}
	m.box.Go("probes", func(ctx context.Context) { m.probeOnDemand(ctx, prober) })
}

// Recover is for a store that may know the box under another id, and counts its revisions anew.
func (m *Manager) Recover(tx *state.Tx) {
	m.asked, m.answered = 0, 0
	m.rebind(tx)
}

func (m *Manager) rebind(tx *state.Tx) {
	for i := range m.inventory.Slots {
		card := &m.inventory.Slots[i].Card
		card.Box, card.BoxName = tx.Self, tx.Name
	}
	m.inventory.Excluded = slices.Clone(m.inventory.Excluded) // the store's record may share them
	tx.Rebind(m.inventory.Excluded)
}

func (m *Manager) excludes(card lease.Card) bool {
	return slices.ContainsFunc(m.box.Config.Exclude, card.IsPartOf)
}

// Inventory is only to be read.
func (m *Manager) Inventory(*state.View) *Inventory { return &m.inventory }

// Probed reports whether the cards are known from a probe, or declared.
func (m *Manager) Probed(*state.View) bool { return m.inventory.Probed }

// Notice is what every user should hear of once, or "".
func (m *Manager) Notice(*state.View) string { return m.inventory.Notice }

// List returns the box's cards.
func (m *Manager) List(*state.View) []lease.Card {
	cards := make([]lease.Card, len(m.inventory.Slots))
	for i, slot := range m.inventory.Slots {
		cards[i] = slot.Card
	}
	return cards
}

// handOffLife is the age up to which a probe serves a hand-off. While anybody waits, a tool of ordinary speed keeps it younger.
const handOffLife = 3 * time.Second

// Vacate notes that a holder has left its cards, and whether the probe in hand will do for their next grant.
func (m *Manager) Vacate(tx *state.Tx, e lease.Ending) {
	// Only a keeper has seen the whole tree. What ran beside it, or in the reservation around it, has not left with it.
	emptied := e.Judgement.Verdict == lease.Dead && e.Hold.Kind.Kept() && !e.Hold.DespiteBusy && e.Hold.Parent == ""
	for i, slot := range m.inventory.Slots {
		if !e.Hold.Covers(slot.Card) {
			continue
		}
		// An earlier sharer may have left work behind, which no probe has told from its hold's yet.
		unexamined := !slot.Vacated.Emptied && slot.Reading.Began.Before(slot.Vacated.At)
		recent := time.Since(slot.Reading.Taken) <= handOffLife
		clean := emptied && !unexamined && recent && !m.strays(tx.View, slot, e.Hold.ID)
		m.inventory.Slots[i].Vacated = lease.Vacancy{At: time.Now(), Emptied: clean}
	}
	m.beginUnload(tx, e.Hold)
}

// strays reports whether a process that the probe put down to a hold still lives, though that hold is leaving the card or never had it.
// One outside the tree can have the hold's variable, and a job can ignore the cards that it was given.
func (m *Manager) strays(v *state.View, slot lease.Slot, leaving lease.HoldID) bool {
	return slices.ContainsFunc(slot.Reading.Uses, func(use lease.Use) bool {
		if use.Hold == "" || use.Neighbour || use.Hold != leaving && v.Claims[use.Hold].Covers(slot.Card) {
			return false
		}
		_, judgement := v.Host.Find(use.PID)
		return judgement.Verdict != lease.Dead
	})
}
