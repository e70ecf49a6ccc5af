package jobs

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Cancel takes a queued job out of the queue. For a running one it leaves word on the claim, which the job's own box acts on.
func (m *Manager) Cancel(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	var id lease.HoldID
	reply := &protocol.JobReply{}
	write := func(tx *state.Tx) error {
		return tx.WriteOr(func(c *store.Change) error {
			job, err := m.Find(tx.View, who, q.Job)
			if err != nil {
				return err
			}
			id, reply.Unchanged = job.Hold.ID, job.State.Finished()
			switch unactionable := protocol.CheckActionable(job); {
			case !who.Manages(job.Hold.Request, tx.Self):
				return protocol.Errorf(protocol.NotAllowed, "job %s belongs to %s, and only they or root may cancel it", id, job.Hold.User.Name)
			case job.State.Finished():
				return nil
			case protocol.HasCode(unactionable, protocol.IncompatibleProtocol):
				return unactionable
			default:
				return m.newRound(tx, c).cancel(id, who.User)
			}
		})
	}
	cancel := func(tx *state.Tx) error {
		if err := write(tx); err != nil {
			return err
		}
		tx.Retry(id)
		m.touch(id)
		return nil
	}
	return reply, m.box.Apply(ctx, cancel, func(tx *state.Tx) error {
		job, err := m.Find(tx.View, who, string(id))
		if err == nil {
			reply.Job = m.Reporter.DescribeJob(tx.View, who, job)
		}
		return err
	})
}

func (r *round) cancel(id lease.HoldID, by lease.User) error {
	if request, queued := r.tx.Requests[id]; queued {
		return r.dequeue(request, lease.Cancelled, life.CancelledBy(by.Name))
	}
	if h, held := r.tx.Claims[id]; held {
		if h.Cancel.Name == "" {
			h.Cancel = by
			r.change.Amend(h)
		}
		return nil
	}
	if force, forced := r.tx.Forced[id]; forced {
		force.Hold.Cancel = by
		r.change.AmendForce(force)
		return nil
	}
	if _, mayRun := r.unclaimed[id]; !mayRun && r.jobs[id] != nil && r.tx.Aside(id) != nil {
		r.cancelAside(id, by)
		return nil
	}
	return protocol.Errorf(protocol.Busy, "the box of job %s has still to tell the store what became of it", id).With("try again; to see it:  dibs show " + string(id))
}
