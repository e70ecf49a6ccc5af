package coordinator

import (
	"cmp"
	"context"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// cancelJob takes a queued job out of the queue. For a running one it leaves word on the claim, which the job's own box acts on.
func (d *daemon) cancelJob(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	var job lease.Job
	err := d.inTurn(ctx, func() error {
		defer d.settle()
		return d.writeOr(func(c *store.Change) (err error) {
			if job, err = d.findJob(who, q.Job); err != nil {
				return err
			}
			if !d.mayHandle(who, job) {
				return protocol.Errorf(protocol.NotAllowed, "job %s belongs to %s, and only they or root may cancel it", job.Hold.ID, job.Hold.User.Name)
			}
			if job.State.Finished() {
				return nil
			}
			if err := protocol.CheckActionable(job); protocol.HasCode(err, protocol.IncompatibleProtocol) {
				return err
			}
			return d.addCancel(c, job.Hold.ID, who.User)
		})
	})
	if err != nil {
		return nil, err
	}
	reply, err := d.jobStatus(ctx, who, &protocol.JobQuery{Job: string(job.Hold.ID)})
	reply.Unchanged = job.State.Finished()
	return reply, err
}

func (d *daemon) addCancel(c *store.Change, id lease.HoldID, by lease.User) error {
	if r, queued := d.state.Requests[id]; queued {
		return d.dequeueJob(c, r, lease.Cancelled, cancelledBy(by.Name))
	}
	if h, held := d.state.Claims[id]; held {
		if h.Cancel.Name == "" {
			h.Cancel = by
			c.Amend(h)
		}
		return nil
	}
	if force, forced := d.state.Forced[id]; forced {
		force.Hold.Cancel = by
		c.AmendForce(force)
		return nil
	}
	return protocol.Errorf(protocol.Busy, "the box of job %s has still to tell the store what became of it", id).With("try again; to see it:  dibs show " + string(id))
}

// reportCheck adds to the hold that the caller is in the tree of or, failing that, names as theirs.
func (d *daemon) reportCheck(ctx context.Context, who peer.Peer, r *protocol.ReportCheck) (*protocol.Changed, error) {
	if err := cmp.Or(r.Validate(), d.catchUp(ctx)); err != nil {
		return nil, err
	}
	lineage := holder.Lineage(who.PID)
	changed := &protocol.Changed{}
	return changed, d.inTurn(ctx, func() error {
		defer d.settle()
		return d.writeOr(func(c *store.Change) error {
			kept := slices.DeleteFunc(d.ownHolds(), func(h lease.Hold) bool { return !h.Kind.Kept() })
			h, inside := enclosing(lineage, kept)
			if i := slices.IndexFunc(kept, func(h lease.Hold) bool { return h.ID == r.Within && h.User.ID == who.User.ID }); !inside && i >= 0 {
				h, inside = kept[i], true
			}
			switch {
			case !inside:
				return protocol.Errorf(protocol.InvalidRequest, "this command is in no job or run that holds a card, so there is nothing to add the check to").
					With("call it from a command that dibs submit or dibs run has started")
			case len(h.Checks) >= protocol.MostChecks:
				return protocol.Errorf(protocol.InvalidRequest, "%s has %d checks, which is the limit", h.ID, len(h.Checks))
			}
			h.Checks = append(slices.Clip(h.Checks), r.Check)
			changed.Holds = []protocol.Holder{holderOf(d.held(h))}
			c.Amend(h)
			return nil
		})
	})
}
