package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease/store"
)

func (w *world) planFaults() {
	for i := range w.random.IntN(6) {
		m := pick(w, w.machines...)
		fault := pick(w, m.armCrash, m.armCrash, m.armCrash, m.partition, m.partition, m.deafen, m.reboot, m.restart, m.killKeeper, m.blind, w.backUp, w.restore)
		if w.chance(0.25) {
			fault = pick(w, w.lasting(&w.fullUntil), w.lasting(&w.slowUntil), w.lasting(&m.shortUntil), w.lasting(&m.unreadUntil), w.lasting(&m.stuckUntil))
		}
		w.after(w.upTo(busyTime-time.Millisecond), fmt.Sprint("fault ", i), fault)
	}
}

// lasting is a fault that others meet for a while.
func (w *world) lasting(until *time.Time) func() {
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		*until = time.Now().Add(w.upTo(5 * time.Second))
	}
}

// meets reports whether such a fault is on, and counts that. A goroutine that has not been chosen may call it.
func (w *world) meets(until *time.Time, fault Event) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	on := time.Now().Before(*until)
	if on {
		w.Counts[fault]++
	}
	return on
}

// mend ends the faults that have no end of their own.
func (w *world) mend() { w.mended = true }

func (m *machine) armCrash() { m.coordinator.effectsLeft = 1 + m.random.IntN(10) }

func (m *machine) restart() {
	m.note(Restart, m.name)
	m.coordinator.Box.Stop(state.ErrStopped)
}

func (m *machine) partition() {
	if len(m.machines) > 1 {
		m.note(Partition, m.name)
		m.cutUntil = time.Now().Add(m.upTo(2 * leaseTTL))
	}
}

func (m *machine) deafen() {
	m.note(Delay, m.name+", news")
	m.deafUntil = time.Now().Add(m.upTo(storeTimeout))
}

func (m *machine) blind() {
	m.note(Blindness, m.name)
	m.blindUntil = time.Now().Add(m.upTo(2 * time.Second))
}

// killKeeper leaves the keeper's command running.
func (m *machine) killKeeper() {
	for _, p := range state.InOrder(m.processes) {
		if p.alive() && (p.child.alive() || slices.Contains(m.coordinator.unordered, p)) {
			m.note(KilledKeeper, m.name)
			m.exit(p)
			return
		}
	}
}

// direct calls the store as no box does: at once, and without faults.
func (w *world) direct(use func(context.Context, *clientv3.Client) error) {
	conn := w.store.Client(memetcd.Options{})
	defer conn.Close()
	if err := use(context.Background(), conn.Client); err != nil {
		w.violated("the store fails: %s", err.Error())
	}
}

// enrol gives the store the backup, if there is one, and the lab's roster.
func (w *world) enrol() {
	var roster store.Roster
	for _, m := range w.machines {
		roster.Members = append(roster.Members, store.Member{Box: m.id, Name: m.name})
	}
	backup := func(yield func(store.Record, error) bool) {
		slices.Values(w.backup)(func(r store.Record) bool { return yield(r, nil) })
	}
	w.direct(func(ctx context.Context, etcd *clientv3.Client) error {
		err := store.Import(ctx, etcd, lab.OfMembers(backup, roster))
		if err != nil || len(w.machines) == 1 {
			return err
		}
		_, err = store.EditRoster(ctx, etcd, func(stored *store.Roster) error {
			stored.Members = roster.Members
			return nil
		})
		return err
	})
}

func (w *world) backUp() {
	w.backup = nil
	w.direct(func(ctx context.Context, etcd *clientv3.Client) error {
		for record, err := range store.Export(ctx, etcd, store.Agreed) {
			if err != nil {
				return err
			}
			w.backup = append(w.backup, record)
		}
		return nil
	})
	w.after(w.upTo(2*time.Second), fmt.Sprint("restore ", w.newID()), w.restore)
}

// restore replaces the store by one made from the last backup, or by an empty one.
func (w *world) restore() {
	if w.finished {
		return
	}
	w.note(Restore, "")
	w.store = memetcd.New()
	w.enrol()
	for _, m := range w.machines {
		if conn := m.coordinator.conn; conn != nil {
			conn.Close()
		}
	}
}
