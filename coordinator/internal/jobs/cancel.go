package jobs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Cancel is CancelMany for one job, which it describes.
func (m *Manager) Cancel(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	// An empty name is no job's.
	acted, err := m.CancelMany(ctx, who, &protocol.Selection{Jobs: []string{cmp.Or(q.Job, " ")}})
	if err != nil {
		return nil, err
	}
	if len(acted.Refusals) > 0 {
		return nil, acted.Refusals[0]
	}
	reply := &protocol.JobReply{Unchanged: len(acted.Changed) == 0}
	return reply, m.box.Observe(ctx, func(v *state.View) error {
		job, err := m.Find(v, who, q.Job)
		if err == nil {
			reply.Job = m.Reporter.DescribeJob(v, who, job)
		}
		return err
	})
}

// cancellation is one that is under way.
type cancellation struct {
	who peer.Peer
	// kill is false if it is only for what has not started.
	kill bool
	// left are the jobs that are still to be dealt with, and unlisted those that the store had no request or claim for just now.
	left, unlisted []lease.Job
	changed        map[lease.HoldID]bool
	refusals       protocol.Acted
}

// CancelMany takes queued jobs out of the queue. For running ones and arrays it leaves word in the store, which their own boxes act on.
// This box starts none of them meanwhile, and the order is such that no other box gets to.
func (m *Manager) CancelMany(ctx context.Context, who peer.Peer, s *protocol.Selection) (*protocol.Acted, error) {
	jobs, err := m.selected(ctx, who, new(s.ForCancel()), "cancel")
	if err != nil {
		return nil, err
	}
	c := &cancellation{who: who, kill: len(s.States) == 0 || slices.Contains(s.States, lease.Running), changed: map[lease.HoldID]bool{}}
	m.box.Update(ctx, func(tx *state.Tx) {
		lastFirst(tx.View, jobs)
		m.halt(jobs, 1)
	})
	defer m.box.Update(ctx, func(*state.Tx) { m.halt(jobs, -1) })

	const mostTries = 5
	c.unlisted = slices.Clone(jobs)
	for try := 0; try < mostTries && len(c.unlisted) > 0; try++ {
		state.Sleep(ctx, time.Duration(try)*20*time.Millisecond)
		if err := m.cancelAll(ctx, c); err != nil {
			return nil, err
		}
	}
	acted := &c.refusals
	for _, job := range c.unlisted {
		refuse(acted, job, protocol.Errorf(protocol.Busy, "its box has still to tell the store what became of it").With("try again; to see it:  dibs show "+string(job.Hold.JobName())))
	}
	m.tellOwners(ctx, who, jobs, slices.Collect(maps.Keys(c.changed)), "cancelled")
	return acted, m.box.Observe(ctx, func(v *state.View) error {
		for _, job := range slices.Backward(jobs) {
			switch name := job.Hold.JobName(); {
			case !c.changed[name]:
				acted.Unchanged = append(acted.Unchanged, name)
			case c.kill && v.Unfinished(job.Hold.ID):
				acted.Changed, acted.Ending = append(acted.Changed, name), append(acted.Ending, name)
			default:
				acted.Changed = append(acted.Changed, name)
			}
		}
		return nil
	})
}

func (m *Manager) halt(jobs []lease.Job, by int) {
	for _, job := range jobs {
		m.halted[job.Hold.ID] += by
		if m.halted[job.Hold.ID] <= 0 {
			delete(m.halted, job.Hold.ID)
		}
	}
}

// cancelAll tries the unlisted jobs once more.
func (m *Manager) cancelAll(ctx context.Context, c *cancellation) error {
	c.left, c.unlisted = c.unlisted, nil
	for len(c.left) > 0 {
		if err := m.box.Do(ctx, func(tx *state.Tx) error { return m.cancelSome(tx, c) }); err != nil {
			return err
		}
	}
	pending := c.unlisted
	c.unlisted = nil
	for _, job := range pending {
		if job.Spec.Task == nil || job.State != lease.Queued {
			c.unlisted = append(c.unlisted, job)
		} else if done, err := m.sendErrand(ctx, c.who, job, Errand{Cancel: true}); err != nil {
			refuse(&c.refusals, job, err)
		} else if done.Changed {
			c.changed[job.Hold.JobName()] = true
		} else {
			c.unlisted = append(c.unlisted, job)
		}
	}
	return nil
}

// cancelSome makes one transaction.
func (m *Manager) cancelSome(tx *state.Tx, c *cancellation) error {
	var taken int
	var cancelled, unlisted []lease.Job
	err := tx.WriteOr(func(change *store.Change) error {
		r := m.newRound(tx, change)
		cancelled, unlisted = nil, nil
		for taken = 0; taken < min(len(c.left), jobsPerTurn) && change.Roomy(); taken++ {
			job, err := m.refreshed(tx.View, c.left[taken])
			if err != nil {
				return err
			}
			if _, runs := tx.Claims[job.Hold.ID]; job.State.Finished() || runs && !c.kill {
				continue
			}
			switch listed, err := r.cancel(job.Hold.ID, c); {
			case err != nil:
				return err
			case listed:
				cancelled = append(cancelled, job)
			default:
				unlisted = append(unlisted, job)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, job := range cancelled {
		c.changed[job.Hold.JobName()] = true
		tx.Retry(job.Hold.ID)
		m.touch(job.Hold.ID)
	}
	c.left, c.unlisted = c.left[taken:], append(c.unlisted, unlisted...)
	return nil
}

// refreshed returns the attempt that is a job's latest by now.
func (m *Manager) refreshed(v *state.View, job lease.Job) (lease.Job, error) {
	if id := job.Hold.ID; job.State.Finished() || v.Unfinished(id) || m.jobs[id] != nil && v.Aside(id) != nil {
		return job, nil
	}
	latest, err := m.Latest(v, job.Hold.JobName())
	return *cmp.Or(latest, &job), err
}

// cancelPending has a task go straight to its last record, unless it has been issued.
func (m *Manager) cancelPending(tx *state.Tx, e *Errand) (changed bool, err error) {
	j, request := m.jobs[e.ID], tx.Index.Request(e.ID)
	if j == nil || request == nil || request.Array == nil || e.Task == nil {
		return false, nil
	}
	a, err := m.openArray(e.ID, j)
	if err != nil {
		return false, err
	}
	index, found := a.spec.Index(*e.Task)
	if !found || a.At(index).Stage != sweep.Pending {
		return false, nil
	}
	template, err := m.spool.Entry(e.ID)
	if err != nil {
		return false, err
	}
	template.Job.Hold.Request = *request
	template.Job.Hold.Canceller = e.actor()
	err = m.issue(tx, template, a, []int{index}, e.By)
	return err == nil, err
}

// cancel reports whether the store has anything of the job to act on.
func (r *round) cancel(id lease.HoldID, c *cancellation) (listed bool, err error) {
	by, actor := c.who.User, c.who.Actor()
	request, queued := r.tx.Requests[id]
	h, held := r.tx.Claims[id]
	force, forced := r.tx.Forced[id]
	_, mayRun := r.unclaimed[id]
	request.Canceller = actor
	switch {
	case queued && request.Array != nil:
		p := *request.Array
		p.Stopped, p.Cancel, p.Kill = life.CancelledBy(actor), by, p.Kill || c.kill
		request.Array = &p
		r.change.AmendRequest(request)
	case queued:
		err = r.dequeue(request, lease.Cancelled, life.CancelledBy(actor))
	case held && h.Cancel.Name == "":
		h.Cancel, h.Canceller = by, actor
		r.change.Amend(h)
	case held:
	case forced:
		force.Hold.Cancel, force.Hold.Canceller = by, actor
		r.change.AmendForce(force)
	case !mayRun && r.jobs[id] != nil && r.tx.Aside(id) != nil:
		r.cancelAside(id, actor)
	default:
		return false, nil
	}
	return true, err
}
