package coordinator

import (
	"maps"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	// Only the front of the queue is checked for Ctrl-Z on every tick. Any waiter is checked before its grant.
	frontOfQueue = 100
	// longestAbsence is for a waiter that neither comes back after a restart nor can be proved dead.
	longestAbsence = 10 * time.Minute
	// longestAbandonment is how long a grant may still turn up that another box made just before an outage.
	longestAbandonment = 24 * time.Hour
)

// reviewQueue notices the changes to this box's waiters that cause no event.
func (d *daemon) reviewQueue() {
	for s := range d.standings {
		if s.wait.Position > frontOfQueue && !s.stopped {
			continue
		}
		r := &s.wait.Request
		s.stopped = holder.Stopped(r.Waiter)
		if r.Adopts() && holder.Judge(r.Holder).Verdict == lease.Dead {
			d.refuse(r.ID, protocol.Errorf(protocol.Failed, "pid %d exited before a card was free", r.Holder.PID))
		}
	}

	maps.DeleteFunc(d.abandoned, func(_ lease.HoldID, a abandonment) bool { return time.Since(a.at) > longestAbandonment })
	maps.DeleteFunc(d.absentees, func(id lease.HoldID, _ lease.Presence) bool { return !d.live(id) })
	for id, mark := range d.journaled {
		// A state from before the grant may still list the request.
		if _, abandoned := d.abandoned[id]; abandoned || mark.granted || d.waiters[id] != nil {
			continue
		}
		if r, queued := d.state.Requests[id]; queued && r.Box == d.id {
			d.reviewAbsentee(r)
		} else if h, held := d.state.Claims[id]; held && !h.Kind.Kept() && h.Box == d.id {
			// A run that never starts is judged by its keeper. Nothing else would end a reservation.
			d.reviewAbsentee(h.Request)
		}
	}
}

func (d *daemon) reviewAbsentee(r lease.Request) {
	switch uptime := time.Since(d.started); {
	case holder.Stopped(r.Waiter):
		d.absentees[r.ID] = lease.Stopped
	case holder.Judge(r.Waiter).Verdict == lease.Dead, uptime > longestAbsence && d.absentees[r.ID] == lease.Absent:
		d.log.Info("dropped a request whose waiter is gone", "request", r.ID)
		d.abandon(r.ID, leftEarly)
	case uptime < max(d.config.LeaseTTL, 3*time.Second):
		d.absentees[r.ID] = lease.Returning
	default:
		d.absentees[r.ID] = lease.Absent
	}
}
