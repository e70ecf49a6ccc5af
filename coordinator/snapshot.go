package coordinator

import (
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// snapshot is of this box's cards. It leaves out the hold that is ending. Unless granting is set, no waiter counts as present.
func (d *daemon) snapshot(ending *lease.Ending, granting bool) lease.Snapshot {
	return d.snapshotOf(d.queueOf(d.id, ending, granting), ending)
}

func (d *daemon) snapshotOf(queue []lease.Waiter, ending *lease.Ending) lease.Snapshot {
	holds := slices.DeleteFunc(d.holders(), func(h lease.Held) bool { return ending != nil && ending.Hold.ID == h.ID })
	s := lease.Snapshot{Slots: d.cards.slots, Partial: d.cards.partial, Holds: slices.Concat(holds, d.unproven(), d.doubles()), Queue: queue, Drain: d.draining(d.id)}
	if d.member.Awaited {
		s.Silence = d.strayNotice()
	} else if d.outage != nil && protocol.HasCode(d.outage.err, protocol.NotAllowed) {
		s.Silence = d.outage.err.Error()
	}
	d.govern(&s, d.id, ending)
	return s
}

func (d *daemon) queueOf(box lease.BoxID, ending *lease.Ending, granting bool) []lease.Waiter {
	requests := d.state.Queue(box)
	if d.outage != nil {
		requests = slices.DeleteFunc(slices.Clone(requests), func(r *lease.Request) bool { return d.journaled[r.ID].granted })
	}
	queue := make([]lease.Waiter, len(requests))
	for i, request := range requests {
		w := &queue[i]
		if w.Request = *request; w.Kind == lease.JobKind {
			w.Presence, w.Excuse = d.readiness(request, box, ending)
		} else {
			w.Presence = d.presence(request)
		}
		if !granting {
			w.Presence = min(w.Presence, lease.Returning)
		}
	}
	return queue
}

func (d *daemon) presence(r *lease.Request) lease.Presence {
	if r.Box != d.id {
		if d.state.Present[r.ID] && !d.incompatible(r.Box) {
			return lease.Present
		}
		return lease.Absent
	}
	switch w := d.waiters[r.ID]; {
	case w == nil:
		return d.absentees[r.ID]
	case w.stopped:
		return lease.Stopped
	default:
		return lease.Present
	}
}

// holders lists whoever blocks a card of this box: the claims, and the legacy lines.
func (d *daemon) holders() []lease.Held { return append(d.claimsOn(d.id), d.lines()...) }

func (d *daemon) claimsOn(box lease.BoxID) (holders []lease.Held) {
	for _, h := range d.state.Claims {
		if h.Granter() == box {
			holders = append(holders, d.held(h))
		}
	}
	return holders
}

func (d *daemon) lines() (holders []lease.Held) {
	for _, l := range d.sortedLocks() {
		if l.held != nil {
			l.held.Conflict = len(d.clashes(l)) > 0
			holders = append(holders, *l.held)
		}
	}
	return holders
}

// unproven lists the holders that were forced out while this box was silent, and are alive or not yet examined.
// They block their cards from the first pass on, before the store has them back as conflicts.
func (d *daemon) unproven() (holders []lease.Held) {
	for id, w := range d.watches {
		force, forced := d.state.Forced[id]
		if finding := w.latest.Load(); forced && mayConflict(force) && force.Hold.Granter() == d.id && (finding == nil || finding.Verdict == lease.Alive) {
			holders = append(holders, lease.Held{Hold: force.Hold, Judgement: lease.Undecidable.Because("it was forced out, and is being examined")})
		}
	}
	return holders
}

// mayConflict reports whether a forced holder would come back if it proved alive. A second force is final.
func mayConflict(force lease.Ending) bool {
	return force.Judgement.Verdict == lease.Undecidable && !force.Hold.Conflict && !force.Hold.Timed()
}

// ownHolds lists the claims whose holders are on this box, whichever box their cards are on.
func (d *daemon) ownHolds() (holds []lease.Hold) {
	for _, h := range d.state.Claims {
		if h.Box == d.id {
			holds = append(holds, h)
		}
	}
	return holds
}
