package cards

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/gpu"
	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/runtimes"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// Request asks for a probe, unless one is in flight: its landing leads to a new pass anyway.
func (m *Manager) Request(*state.View) {
	if m.current == nil && !m.declared {
		m.wanted.Ring()
	}
}

// Tick keeps a probe in hand for the next hand-off. An idle box is not probed.
func (m *Manager) Tick(tx *state.Tx, held bool) {
	const withWaiters, withHolders = time.Second, 5 * time.Second
	m.keepSheet(tx, held)
	age := time.Since(m.inventory.Taken)
	switch {
	case m.Unloading(tx.View):
		m.Request(tx.View)
	case m.current != nil || m.declared:
	case len(tx.Queue(tx.Self)) > 0 && age > withWaiters, held && age > withHolders:
		m.due.Ring()
	}
}

// Landed reports whether a probe has landed since the last call.
func (m *Manager) Landed(*state.Tx) bool {
	landed := m.landed
	m.landed = false
	return landed
}

// probeOnDemand runs the tools without the lock, because they can hang on a stuck driver.
func (m *Manager) probeOnDemand(ctx context.Context, prober Prober) {
	var owners map[lease.PID]lease.HoldID
	for ctx.Err() == nil {
		demanded := false
		select {
		case <-m.wanted:
			demanded = true
		case <-m.due:
		case <-ctx.Done():
			return
		}
		var occasion gpu.Occasion
		var suspects []lease.Hold
		err := m.box.Do(ctx, func(tx *state.Tx) error {
			occasion, suspects = m.beginProbe(tx, demanded), suspectsIn(tx.View)
			return nil
		})
		if err != nil {
			continue // whoever wanted the probe asks again
		}
		answer := m.runtime.Ask(ctx)
		result := prober.Probe(ctx, answer.Memory, occasion)
		answer = m.runtime.Confirm(ctx, answer)
		// Without these, a process counts as a stranger's until the next probe.
		_ = m.box.Read(ctx, func(v *state.View) error {
			suspects = append(suspects, suspectsIn(v)...)
			return nil
		})
		owners = m.attribute(result.Slots, suspects, owners)
		m.box.Update(ctx, func(tx *state.Tx) {
			m.land(tx, result, answer)
			m.reviewUnload(tx)
			close(m.current)
			m.current, m.answered, m.landed = nil, m.asked, true
		})
	}
}

// beginProbe starts one that answers every ring so far.
func (m *Manager) beginProbe(tx *state.Tx, demanded bool) gpu.Occasion {
	m.current, m.next, m.asked = m.next, make(chan struct{}), tx.Asked(tx.Self)
	m.due.Silence()
	rang := m.wanted.Silence()
	switch {
	case demanded || rang || m.asked > m.answered:
		return gpu.Demand
	case len(tx.Queue(tx.Self)) > 0:
		return gpu.RoutineWithWaiters
	default:
		return gpu.Routine
	}
}

func (m *Manager) land(tx *state.Tx, result gpu.Result, answer runtimes.Answer) {
	old, sound, wiring := m.inventory, true, map[lease.CardKey]lease.Wiring{}
	var excluded []lease.Card
	result.Slots = slices.DeleteFunc(result.Slots, func(s lease.Slot) bool {
		s.Card.BoxName = tx.Name
		if m.excludes(s.Card) {
			excluded = append(excluded, s.Card)
		}
		return m.excludes(s.Card)
	})
	for i := range result.Slots {
		slot := &result.Slots[i]
		if j := slices.IndexFunc(old.Slots, func(s lease.Slot) bool { return s.Card.Key == slot.Card.Key }); j >= 0 {
			slot.Vacated, slot.Unloading = old.Slots[j].Vacated, old.Slots[j].Unloading
			// One failed call must not turn away those who wait for linked cards.
			if slot.Wiring.Equal(lease.Wiring{}) {
				slot.Wiring = old.Slots[j].Wiring
			}
			// The probe may have been under way at that departure.
			slot.Vacated.Emptied = slot.Vacated.Emptied && !m.strays(tx.View, *slot, "")
		}
		if !slot.Wiring.Equal(lease.Wiring{}) {
			wiring[slot.Card.Key] = slot.Wiring
		}
		if m.usesRuntime(slot.Card) {
			slot.Models = answer.Models
		}
		sound = sound && slot.Reading.Fault == ""
	}
	m.inventory = Inventory{
		Slots: result.Slots, Wiring: wiring, Excluded: excluded, Partial: result.Partial, Probed: true, Notice: result.Notice, Taken: time.Now().Add(-result.Age),
		Models: answer, Slowest: old.Slowest, Call: cmp.Or(result.Call, old.Call),
	}
	if sound && result.Call > SlowCall/2 {
		m.inventory.Slowest = max(old.Slowest, result.Took)
	}
	m.news = true
	m.rebind(tx)
}

// suspectsIn lists the holds, and the adopting requests, to which a process on a card could belong.
func suspectsIn(v *state.View) []lease.Hold {
	holds := slices.DeleteFunc(v.OwnHolds(), lease.Hold.Remote)
	for _, request := range v.Index.Waiters() {
		if request.Adopts() && !request.Remote() && request.Box == v.Self {
			holds = append(holds, lease.Hold{Request: *request})
		}
	}
	return holds
}

// attribute says whose each process on a card is. One that has just exited keeps its owner for this one probe.
func (m *Manager) attribute(slots []lease.Slot, suspects []lease.Hold, before map[lease.PID]lease.HoldID) map[lease.PID]lease.HoldID {
	owners := map[lease.PID]lease.HoldID{}
	for _, slot := range slots {
		for i := range slot.Reading.Uses {
			use := &slot.Reading.Uses[i]
			use.Hold = before[use.PID]
			if facts, err := m.box.Host.Describe(use.PID); err == nil {
				use.User, use.Since, use.Hold = facts.User, facts.Since, m.ownerOf(use.PID, suspects)
				owners[use.PID] = use.Hold
			}
		}
	}
	return owners
}

func (m *Manager) ownerOf(pid lease.PID, suspects []lease.Hold) lease.HoldID {
	if h, ok := host.Enclosing(m.box.Host, m.box.Host.Lineage(pid), suspects); ok {
		return h.ID
	}
	for _, h := range suspects {
		if h.Kind.Kept() && m.box.Host.Marked(pid, h.ID) {
			return h.ID
		}
	}
	// What is started by hand under a reserved share would otherwise be counted twice.
	for _, h := range suspects {
		if h.Timed() && h.Portion > 0 && m.box.Host.Marked(pid, h.ID) {
			return h.ID
		}
	}
	return ""
}
