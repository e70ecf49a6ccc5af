package holds

import (
	"maps"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	// Only the front of the queue is checked for Ctrl-Z on every tick. Any waiter is checked before its grant.
	frontOfQueue = 100
	// longestAbsence is for a waiter that neither comes back after a restart nor can be proved dead.
	longestAbsence = 10 * time.Minute
	// longestAbandonment is how long a grant may still turn up that another box made just before an outage.
	longestAbandonment = 24 * time.Hour
)

// AskForReview has the next pass call Review. Any goroutine may call it.
func (m *Manager) AskForReview() { m.reviewDue.Store(true) }

// Review notices the changes to this box's waiters that cause no event, if that has been asked for.
func (m *Manager) Review(tx *state.Tx) {
	if !m.reviewDue.Swap(false) {
		return
	}
	m.timesDue = true
	for s := range m.standings(tx.View) {
		if s.wait.Position > frontOfQueue && !s.stopped {
			continue
		}
		r := &s.wait.Request
		s.stopped = tx.Host.Stopped(r.Waiter)
		if r.Adopts() && tx.Host.Judge(r.Holder).Verdict == lease.Dead {
			m.refuse(r.ID, protocol.Errorf(protocol.Failed, "pid %d exited before a card was free", r.Holder.PID))
		}
	}

	maps.DeleteFunc(m.abandoned, func(_ lease.HoldID, a abandonment) bool { return time.Since(a.at) > longestAbandonment })
	maps.DeleteFunc(m.absentees, func(id lease.HoldID, _ lease.Presence) bool { return !tx.Live(id) })
	for id, mark := range m.journaled {
		// A state from before the grant may still list the request.
		if _, abandoned := m.abandoned[id]; abandoned || mark.Granted || m.waiters[id] != nil {
			continue
		}
		if r, queued := tx.Requests[id]; queued && r.Box == tx.Self {
			m.reviewAbsentee(tx, r)
		} else if h, held := tx.Claims[id]; held && !h.Kind.Kept() && h.Box == tx.Self {
			// A run that never starts is judged by its keeper. Nothing else would end a reservation.
			m.reviewAbsentee(tx, h.Request)
		}
	}
}

func (m *Manager) reviewAbsentee(tx *state.Tx, r lease.Request) {
	switch uptime := time.Since(tx.Started); {
	case tx.Host.Stopped(r.Waiter):
		m.absentees[r.ID] = lease.Stopped
	case tx.Host.Judge(r.Waiter).Verdict == lease.Dead, uptime > longestAbsence && m.absentees[r.ID] == lease.Absent:
		m.box.Log.Info("dropped a request whose waiter is gone", "request", r.ID)
		m.abandon(r.ID, leftEarly)
	case uptime < max(m.box.Config.LeaseTTL, 3*time.Second):
		m.absentees[r.ID] = lease.Returning
	default:
		m.absentees[r.ID] = lease.Absent
	}
}
