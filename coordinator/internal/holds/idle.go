package holds

import (
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Work is ended for being idle, so whatever is in doubt here counts as work.

const (
	// sampleEvery spaces the listings of all processes.
	sampleEvery = 5 * time.Second
	// idleCPU is the part of a core that heartbeats and polling may take.
	idleCPU = 0.05
	// memoryDrift is how far a card's figures wander with no work on it.
	memoryDrift lease.MiB = 8
)

// lull is an unbroken run of probes that show no work on any of a hold's cards. Its times are by the wall clock,
// so that a box that has slept, or whose clock was set, has a gap.
type lull struct {
	// first has the readings of the first probe, and probed is when the last one landed.
	first  []lease.Reading
	probed time.Time
	// cpu is the last sample, if sampled is set.
	cpu     holder.CPUSample
	sampled time.Time
	// idleSince is set once two samples show that the hold's processes do not work either.
	idleSince time.Time
}

func recent(then, now time.Time) bool { return now.Sub(then).Abs() <= longestGap }

func computesNothing(r lease.Reading) bool {
	return r.Fault == "" && r.Utilization != nil && *r.Utilization == 0
}

// idleSince is the present value of a hold's Activity.IdleSince. Only the box that has the cards measures it.
func (m *Manager) idleSince(v *state.View, h *lease.Hold) time.Time {
	if l := m.lulls[h.ID]; l != nil && recent(l.probed, time.Now()) && recent(l.sampled, time.Now()) {
		return l.idleSince
	}
	if h.Activity.IdleSince.IsZero() || h.Granter() == v.Self || v.Outage != nil || v.StateOf(h.Granter()) == protocol.BoxSilent {
		return time.Time{}
	}
	return h.Activity.IdleSince
}

// noteLulls begins, prolongs or ends each hold's lull, by the probe that has just landed.
func (m *Manager) noteLulls(tx *state.Tx, now time.Time) {
	readings := map[lease.HoldID][]lease.Reading{}
	for _, card := range tx.Plan.Cards() {
		for _, o := range card.Holders {
			readings[o.ID] = append(readings[o.ID], card.Reading)
		}
	}
	before := m.lulls
	m.lulls = map[lease.HoldID]*lull{}
	for id, latest := range readings {
		h, held := tx.Claims[id]
		mayWork := func(r lease.Reading) bool { return !showsNoWork(r, &h) }
		if !held || h.Box != tx.Self || h.StandIn || slices.ContainsFunc(latest, mayWork) {
			continue
		}
		l := before[id]
		if l == nil || !recent(l.probed, now) || !slices.EqualFunc(l.first, latest, unchanged) {
			l = &lull{first: latest}
		}
		l.probed = now.UTC()
		m.lulls[id] = l
	}
	for _, h := range tx.Claims {
		m.endLullsAround(&h)
	}
	// The plan and the claim may still say that it is idle.
	for id, l := range before {
		if m.lulls[id] != l && !l.idleSince.IsZero() {
			m.box.Wake()
		}
	}
}

func showsNoWork(r lease.Reading, h *lease.Hold) bool {
	// A reservation has no tree to go by, so the CPU time of work whose pid is hidden could not be read.
	hidden := r.Unexplained > 0 || slices.ContainsFunc(r.Uses, func(u lease.Use) bool { return u.User == "" })
	if hidden && h.Timed() {
		return false
	}
	return computesNothing(r) && !r.Began.Before(h.Granted)
}

// unchanged reports whether two readings of a card have the same processes, and about the same memory.
func unchanged(then, now lease.Reading) bool {
	for _, use := range now.Uses {
		same := func(old lease.Use) bool { return old.PID == use.PID && near(old.Memory, use.Memory) }
		if !slices.ContainsFunc(then.Uses, same) {
			return false
		}
	}
	return len(then.Uses) == len(now.Uses) && near(then.Used, now.Used)
}

func near(a, b *lease.MiB) bool {
	if a == nil || b == nil {
		return a == b
	}
	return max(*a-*b, *b-*a) <= memoryDrift
}

// endLullsAround ends those of the reservations that a hold is inside. Each pass calls it, because a run can come and go between two probes.
func (m *Manager) endLullsAround(inner *lease.Hold) {
	delete(m.lulls, inner.Parent)
	for _, id := range inner.Others {
		delete(m.lulls, id)
	}
}

// sampleCPU reads the CPU time of the holds in a lull. It does so without the lock, because a read of /proc can hang.
func (m *Manager) sampleCPU(tx *state.Tx, now time.Time) {
	if len(m.lulls) == 0 || m.sampling || now.Sub(m.sampled) < sampleEvery {
		return
	}
	m.sampling, m.sampled = true, now
	var loads []holder.Workload
	asked := map[lease.HoldID]*lull{}
	for id, l := range m.lulls {
		loads = append(loads, holder.Workload{Hold: tx.Claims[id], Living: m.Living(tx.View, id), OnCards: l.processesOf(id)})
		asked[id] = l
	}
	m.box.Background("sample CPU time", func(ctx context.Context) {
		samples := m.box.Host.CPUTimes(loads)
		m.box.Update(ctx, func(*state.Tx) {
			m.sampling = false
			for id, l := range asked {
				if sample, read := samples[id]; read {
					l.note(sample, now.UTC())
				} else {
					l.sampled, l.idleSince = time.Time{}, time.Time{}
				}
			}
		})
	})
}

// processesOf lists those on the cards that are no other hold's. One that a hold has started through Docker is in no tree, and may be root's.
func (l *lull) processesOf(id lease.HoldID) (pids []lease.PID) {
	for _, reading := range l.first {
		for _, use := range reading.Uses {
			if use.User != "" && (use.Hold == id || use.Hold == "") {
				pids = append(pids, use.PID)
			}
		}
	}
	return pids
}

func (l *lull) note(sample holder.CPUSample, now time.Time) {
	used, known := sample.Since(l.cpu)
	switch {
	case !known, !recent(l.sampled, now), used.Seconds() >= idleCPU*now.Sub(l.sampled).Seconds():
		l.idleSince = time.Time{}
	case l.idleSince.IsZero():
		l.idleSince = l.sampled
	}
	l.cpu, l.sampled = sample, now
}

// retractIdleness amends one claim that says it is idle and no longer is, and reports whether there was one.
func (m *Manager) retractIdleness(tx *state.Tx, c *store.Change) bool {
	for _, h := range tx.Claims {
		saved := h.Activity.IdleSince
		if saved.IsZero() || h.Granter() != tx.Self || saved.Equal(m.idleSince(tx.View, &h)) {
			continue
		}
		h.Activity.IdleSince = time.Time{}
		c.Amend(h)
		return true
	}
	return false
}
