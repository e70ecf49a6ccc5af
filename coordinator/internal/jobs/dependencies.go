package jobs

import (
	"cmp"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// resolveNeeds turns the names that a submit has into those of the job's identity, and into the ids that its request waits for.
func (m *Manager) resolveNeeds(v *state.View, b *submission) error {
	given := b.Needs
	if b.After != "" {
		given = append([]lease.Dependency{{Job: lease.HoldID(b.After), On: lease.OnSuccess}}, given...)
	}
	var named, awaited []lease.Dependency
	plain := true
	for _, need := range given {
		jobs, err := m.findList(v, b.who, string(need.Job))
		if err != nil {
			return err
		}
		for _, job := range jobs {
			// A task's name leads to it also before it is queued, and again after a retry of its array.
			id := job.Hold.ID
			if job.Spec.Task != nil {
				id = job.Hold.JobName()
			}
			named, awaited = append(named, lease.Dependency{Job: job.Hold.JobName(), On: need.On}), append(awaited, lease.Dependency{Job: id, On: need.On})
			plain = plain && need.On == lease.OnSuccess && job.Spec.Task == nil && job.Spec.Retries == 0 && !job.Hold.Preemptible
		}
		if len(named) > protocol.MostDependencies {
			return errTooManyNeeds
		}
	}
	job := &b.entry.Job
	job.Hold.Request, job.Spec.Needs = life.Awaiting(job.Hold.Request, awaited), named
	if len(named) == 1 && plain {
		job.Spec.After, job.Spec.Needs = named[0].Job, nil
	}
	return nil
}

var errTooManyNeeds error = protocol.Errorf(protocol.InvalidRequest, "a job can wait for at most %d others", protocol.MostDependencies).
	With("submit those as an array, and wait for that")

// findList takes names with commas between them, unless all of it is a key.
func (m *Manager) findList(v *state.View, who peer.Peer, names string) (jobs []lease.Job, err error) {
	job, err := m.Find(v, who, names)
	if !protocol.HasCode(err, protocol.JobNotFound) || !strings.Contains(names, ",") {
		return []lease.Job{job}, err
	}
	if strings.Count(names, ",") >= protocol.MostDependencies {
		return nil, errTooManyNeeds
	}
	for name := range strings.SplitSeq(names, ",") {
		if job, err = m.Find(v, who, strings.TrimSpace(name)); err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

// othersOf looks up the jobs that a request heeds. If no event would bring news of one, the next tick looks again.
func (r *round) othersOf(request *lease.Request) (others life.Others, err error) {
	look := func(id lease.HoldID) life.Dependency {
		d, failure := r.dependency(id)
		if d.Record == nil && !r.tx.Unfinished(d.Unfinished) {
			r.agenda.later.add(request.ID)
		}
		err = cmp.Or(err, failure)
		return d
	}
	for _, need := range request.Dependencies() {
		others.Awaited = append(others.Awaited, look(need.Job))
	}
	if id := request.Lineage.Array; id != "" {
		others.Array, others.Stopped = look(id), progressOf(r.tx.View, id).Stopped
	}
	return others, err
}

// dependency takes a hold's id, or a task's name.
func (r *round) dependency(id lease.HoldID) (d life.Dependency, err error) {
	if d, read := r.dependencies[id]; read {
		return d, nil
	}
	if r.tx.Unfinished(id) {
		return life.Dependency{Unfinished: id}, nil
	}
	switch job, err := r.Latest(r.tx.View, id); {
	case err != nil:
		return d, err
	case job == nil:
	case job.State.Finished():
		d.Record = job
	case id.Valid() && r.tx.Unfinished(job.Hold.ID):
		d.Unfinished = job.Hold.ID
	default:
		d.Unfinished = id
	}
	r.dependencies[id] = d
	return d, nil
}

// advance tells apart the stages of a job's wait.
type advance struct {
	after   lease.HoldID
	awaits  int
	stopped bool
	kill    bool
}

func advanceOf(r *lease.Request) advance {
	p := cmp.Or(r.Array, &lease.Progress{})
	return advance{after: r.After, awaits: len(r.Awaits), stopped: p.Stopped != "", kill: p.Kill}
}

func advanced(r lease.Request, to *lease.Request) lease.Request {
	r.After, r.Awaits = to.After, to.Awaits
	if r.Array != nil && to.Array != nil {
		r.Array = new(*r.Array)
		r.Array.Began, r.Array.Stopped, r.Array.Cancel, r.Array.Kill = to.Array.Began, to.Array.Stopped, to.Array.Cancel, to.Array.Kill
	}
	return r
}

// noteAdvance is only for another store, which may never hear of what the job waited for, or of an array's cancel.
// It takes two syncs, so most of a large sweep is left to later passes.
func (r *round) noteAdvance(request *lease.Request, j *job) {
	if advanceOf(request) == j.noted {
		return
	}
	j.unnoted = request
	if r.agenda.budget <= 0 {
		r.agenda.backlog.add(request.ID)
		return
	}
	r.agenda.budget--
	// Without it, the job looks for those again.
	if err := r.amendEntry(request.ID, func(e *spool.Entry) { e.Job.Hold.Request = advanced(e.Job.Hold.Request, request) }); err == nil {
		j.noted, j.unnoted = advanceOf(request), nil
	}
}
