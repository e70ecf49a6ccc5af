package jobs

import (
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// agenda has the jobs that Reconcile is to look at. One that merely waits its turn is not looked at until something changes.
type agenda struct {
	// urgent are looked at before the next grant. backlog are those that can wait, such as the thousands that a failed job may drag along.
	urgent, backlog fifo
	// later are in a state that no event would end. They go to the backlog at the next tick.
	later fifo
	// budget is how many more jobs of the backlog this pass may act on, before it lets others have the lock.
	budget int
	// singly counts the next transactions that may have only one job each, because the store has refused one that had several.
	singly int
	// nextExpiry is the earliest at which a queued job's wait can run out, or zero.
	nextExpiry time.Time
	// roster and boxes are the lab as it was at the last look.
	roster store.RosterVersion
	boxes  int
}

const actionsPerPass = 64

// fifo is a queue of ids, with none in it twice.
type fifo struct {
	ids    []lease.HoldID
	listed map[lease.HoldID]bool
}

func (f *fifo) add(ids ...lease.HoldID) {
	for _, id := range ids {
		if f.listed == nil {
			f.listed = map[lease.HoldID]bool{}
		}
		if !f.listed[id] {
			f.ids, f.listed[id] = append(f.ids, id), true
		}
	}
}

func (f *fifo) take() lease.HoldID {
	id := f.ids[0]
	f.ids = f.ids[1:]
	delete(f.listed, id)
	return id
}

func (f *fifo) empty() bool { return len(f.ids) == 0 }

// touch is for whoever changes a job outside Reconcile.
func (m *Manager) touch(id lease.HoldID) {
	m.agenda.urgent.add(id)
	if array, isTask := m.arrayOf[id]; isTask {
		m.agenda.urgent.add(array)
		delete(m.arrayOf, id)
	}
}

// dragAlong is for a job that others may wait for. Those that its end lets start are urgent, or a later job would get their cards.
func (m *Manager) dragAlong(v *state.View, id lease.HoldID) {
	dependents, list := v.Index.Dependents(id), &m.agenda.backlog
	if len(dependents) > 0 && !v.Unfinished(id) {
		// Each of them meets a failure again.
		if record, _ := v.Job(id); record != nil && record.State == lease.Succeeded {
			list = &m.agenda.urgent
		}
	}
	for _, dependent := range dependents {
		if slices.Contains(dependent.Awaits, lease.Dependency{Job: id, On: lease.OnEnd}) || slices.Contains(dependent.Awaits, lease.Dependency{Job: id, On: lease.OnFailure}) {
			m.agenda.urgent.add(dependent.ID)
		} else {
			list.add(dependent.ID)
		}
	}
}

func (a *agenda) expect(expiry time.Time) {
	if !expiry.IsZero() && (a.nextExpiry.IsZero() || expiry.Before(a.nextExpiry)) {
		a.nextExpiry = expiry
	}
}

// gather adds what has changed in the store, and the jobs that run.
func (m *Manager) gather(tx *state.Tx) {
	a := &m.agenda
	changed, all := tx.Changed()
	if all || a.roster != tx.Roster.RosterVersion || a.boxes != len(tx.Boxes) {
		a.roster, a.boxes = tx.Roster.RosterVersion, len(tx.Boxes)
		for _, r := range tx.Queue(tx.Self) {
			a.urgent.add(r.ID)
		}
		a.urgent.add(slices.Sorted(maps.Keys(m.jobs))...)
	}
	for _, id := range changed {
		m.touch(id)
		m.dragAlong(tx.View, id)
	}
	for id := range state.InOrder(tx.Claims) {
		a.urgent.add(id)
	}
	for id := range state.InOrder(tx.Forced) {
		a.urgent.add(id)
	}
}

// Tick has the next pass look again at the jobs that wait for time to pass.
func (m *Manager) Tick(*state.Tx) {
	m.agenda.backlog.add(m.agenda.later.ids...)
	m.agenda.later = fifo{}
}
