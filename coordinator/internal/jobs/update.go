package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Update changes jobs in their places.
func (m *Manager) Update(ctx context.Context, who peer.Peer, u *protocol.JobsUpdate) (*protocol.Acted, error) {
	if err := cmp.Or(u.Validate(), who.CheckPriority(*cmp.Or(u.Change.Priority, new(0)))); err != nil {
		return nil, err
	}
	jobs, err := m.selected(ctx, who, &u.Selection, "update")
	if err != nil {
		return nil, err
	}
	// So that pausing one does not let the next start. To let jobs go, the first goes first.
	err = m.box.Read(ctx, func(v *state.View) error {
		lastFirst(v, jobs)
		return nil
	})
	if !*cmp.Or(u.Change.Paused, new(false)) {
		slices.Reverse(jobs)
	}
	acted := &protocol.Acted{}
	for _, job := range jobs {
		switch done, err := m.updateWhole(ctx, who, job, u.Change, len(u.Jobs) > 0); {
		case err != nil:
			refuse(acted, job, err)
		case done.Changed:
			acted.Changed, acted.Notices = append(acted.Changed, job.Hold.JobName()), slices.Compact(append(acted.Notices, done.Notices...))
		default:
			acted.Unchanged = append(acted.Unchanged, job.Hold.JobName())
		}
	}
	m.tellOwners(ctx, who, jobs, acted.Changed, "updated")
	return acted, cmp.Or(err, ctx.Err())
}

// updateOne follows a job that moves to another box meanwhile. One that is not named takes what it can of the change.
func (m *Manager) updateOne(ctx context.Context, who peer.Peer, job lease.Job, change protocol.JobChange, named bool) (done *Done, err error) {
	const mostTries = 4
	for try := 1; ; try++ {
		var fitted *protocol.JobChange
		err = m.box.Read(ctx, func(v *state.View) (err error) {
			job, fitted, err = m.fit(v, job, change, named)
			return err
		})
		if err != nil || fitted == nil {
			return &Done{}, err
		}
		done, err = m.sendErrand(ctx, who, job, Errand{Change: fitted})
		if !protocol.HasCode(err, protocol.Busy) || try == mostTries {
			break
		}
		state.Sleep(ctx, time.Duration(try)*50*time.Millisecond)
	}
	return done, err
}

// updateWhole gives an array's tasks their new terms before it lets any more of them start.
func (m *Manager) updateWhole(ctx context.Context, who peer.Peer, job lease.Job, change protocol.JobChange, named bool) (*Done, error) {
	if job.Hold.Array == nil {
		return m.updateOne(ctx, who, job, change, named)
	}
	last := protocol.JobChange{Paused: change.Paused, MaxRunning: change.MaxRunning}
	if change.MaxRunning = nil; !*cmp.Or(change.Paused, new(false)) {
		change.Paused = nil
	}
	done, err := m.updateOne(ctx, who, job, change, named)
	if err != nil {
		return nil, err
	}
	tasks := m.updateTasks(ctx, who, job.Hold.ID, change)
	released, err := m.updateOne(ctx, who, job, last, false)
	return &Done{Changed: done.Changed || tasks.Changed || err == nil && released.Changed, Notices: slices.Concat(done.Notices, tasks.Notices)}, err
}

// fit returns a job with its hold as it is now, and what it can take of a change, which may be nothing.
func (m *Manager) fit(v *state.View, job lease.Job, change protocol.JobChange, named bool) (lease.Job, *protocol.JobChange, error) {
	job, err := m.refreshed(v, job)
	if err != nil {
		return job, nil, err
	}
	request, queued := v.Requests[job.Hold.ID]
	h, held := v.Claims[job.Hold.ID]
	var refusal error
	switch {
	case queued && request.Array == nil && change.MaxRunning != nil:
		job.Hold, change.MaxRunning, refusal = lease.Hold{Request: request}, nil, errors.New("it is no array, so it has no --max-running")
	case queued:
		job.Hold = lease.Hold{Request: request}
	case held && change.OnlyForQueued():
		job.Hold, change = h, protocol.JobChange{Note: change.Note, Timeout: change.Timeout}
		refusal = errors.New("it is running, so only its time limit and its note can change")
	case held:
		job.Hold = h
	case job.State.Finished():
		refusal = fmt.Errorf("it has finished, and its state is %s", job.State)
	case job.Spec.Task != nil:
		refusal = errors.New("it is not queued yet, and takes its array's terms when it is; update the array")
	default:
		refusal = errors.New("it is neither in the queue nor on a card")
	}
	switch {
	case refusal != nil && named:
		return job, nil, protocol.Errorf(protocol.InvalidRequest, "%w", refusal)
	case !queued && !held:
		return job, nil, nil
	}
	return job, &change, nil
}

// updateTasks is for those that an array has issued already.
func (m *Manager) updateTasks(ctx context.Context, who peer.Peer, array lease.HoldID, change protocol.JobChange) (all Done) {
	change.Paused = nil
	var tasks []lease.Job
	// If this fails, so does the end of the update.
	_ = m.box.Read(ctx, func(v *state.View) error {
		for _, r := range v.Index.Tasks(array) {
			tasks = append(tasks, lease.Job{Hold: lease.Hold{Request: *r}})
		}
		for _, h := range state.InOrder(v.Claims) {
			if h.Lineage.Array == array {
				tasks = append(tasks, lease.Job{Hold: h})
			}
		}
		return nil
	})
	for _, task := range tasks {
		if done, err := m.updateOne(ctx, who, task, change, false); err != nil {
			all.Notices = append(all.Notices, fmt.Sprintf("task %s stays as it was: %v", task.Hold.JobName(), err))
		} else if done.Changed {
			all.Changed = true
		}
	}
	return all
}
