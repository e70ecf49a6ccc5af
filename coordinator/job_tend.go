package coordinator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// tendJobs adds the writes that bring the store up to what the spool knows, as far as one transaction has room.
func (d *daemon) tendJobs(c *store.Change) (err error) {
	// Many jobs may wait for one, whose record is then read once.
	awaited := map[lease.HoldID]*lease.Job{}
	// Most jobs are in this box's queue, which is far quicker to walk than to search.
	d.tended++
	for _, r := range d.state.Queue(d.id) {
		switch j := d.jobs[r.ID]; {
		case err != nil || !c.Roomy():
			return err
		case j != nil:
			j.tended, err = d.tended, d.tendQueued(c, r, j, awaited)
		case r.Box == d.id && d.retracted[r.ID]:
			c.Drop(r.ID)
			c.DropJob(r.ID)
		case r.Kind == lease.JobKind && r.Box == d.id:
			err = d.dequeueJob(c, *r, lease.Lost, d.missingFiles())
		}
	}
	for id, j := range d.jobs {
		if err == nil && j.tended != d.tended && c.Roomy() {
			err = d.tendJob(c, id, j, awaited)
		}
	}
	return err
}

func (d *daemon) missingFiles() string {
	return fmt.Sprintf("%s does not have its files: they were damaged or removed, or its submit failed", d.name)
}

func (d *daemon) tendJob(c *store.Change, id lease.HoldID, j *job, awaited map[lease.HoldID]*lease.Job) error {
	if r, queued := d.state.Requests[id]; queued {
		return d.tendQueued(c, &r, j, awaited)
	}
	h, held := d.state.Claims[id]
	if force, forced := d.state.Forced[id]; forced && !held {
		h, held = force.Hold, true
	}
	switch {
	case !held:
		return d.refile(c, id, j)
	case h.Box == d.id:
		return d.tendRunning(c, h, j)
	case !j.started:
		d.forgetJob(id)
	}
	return nil
}

func (d *daemon) forgetJob(id lease.HoldID) {
	d.spool.Remove(id)
	delete(d.jobs, id)
}

func (d *daemon) tendQueued(c *store.Change, r *lease.Request, j *job, awaited map[lease.HoldID]*lease.Job) error {
	gone := func(box lease.BoxID) bool { return !d.knows(box) }
	switch {
	// After a restore, the box that it came from has offered it again.
	case j.started:
		c.Drop(r.ID)
	case j.here && r.Unbound():
		return d.bind(c, *r, j)
	case r.Box != d.id:
		d.forgetJob(r.ID)
	case j.doom != "":
		return d.dequeueJob(c, *r, lease.Failed, j.doom)
	case j.heir != "" && gone(j.heir):
		return d.dequeueJob(c, *r, lease.Lost, "the box that took it has left the lab")
	case j.heir != "" && !slices.Equal(r.Among, []lease.BoxID{j.heir}):
		pinned := *r
		pinned.Among = []lease.BoxID{j.heir}
		c.AmendRequest(pinned)
	case slices.ContainsFunc(r.Among, gone):
		return d.narrow(c, *r, gone, "the box that was to run it has left the lab")
	case r.After != "" && !d.unfinished(r.After):
		return d.tendDependent(c, *r, j, awaited)
	case r.After != "" && j.excuse == unknownDependency:
		j.excuse, j.orphaned = "", time.Time{}
	}
	return nil
}

// bind makes a job that this box has taken one of its own, in the same place in the queue.
func (d *daemon) bind(c *store.Change, r lease.Request, j *job) error {
	entry, err := d.spool.Entry(r.ID)
	if spool.Damaged(err) {
		return d.dequeueJob(c, r, lease.Lost, d.missingFiles())
	} else if err != nil {
		return err
	}
	record, err := d.stored(r.ID)
	if err != nil {
		return err
	}
	// The same key was submitted on two boxes at once, and the other was first.
	if record != nil && record.Fingerprint != entry.Job.Fingerprint {
		d.forgetJob(r.ID)
		return nil
	}
	r.Box, r.Among, r.User = d.id, nil, entry.Job.Hold.User
	entry.Job.Hold.Request, j.filed = r, false
	c.AmendRequest(r)
	c.PutJob(entry.Job)
	return nil
}

// narrow takes boxes out of those that may run a job. With none left, the job fails.
func (d *daemon) narrow(c *store.Change, r lease.Request, out func(lease.BoxID) bool, reason string) error {
	left := slices.DeleteFunc(slices.Clone(r.Among), out)
	if len(left) == 0 {
		return d.dequeueJob(c, r, lease.Failed, reason)
	}
	r.Among = left
	c.AmendRequest(r)
	return nil
}

// A restore loses the record of an unfinished job until its box speaks.
const unknownDependency = "the store has no record of the job that it waits for; that job's box may be silent"

func (d *daemon) tendDependent(c *store.Change, r lease.Request, j *job, awaited map[lease.HoldID]*lease.Job) (err error) {
	first, read := awaited[r.After]
	if !read {
		if first, err = d.stored(r.After); err != nil {
			return err
		}
		awaited[r.After] = first
	}
	if j.excuse == unknownDependency {
		j.excuse = ""
	}
	switch {
	case first == nil && (j.orphaned.IsZero() || d.unheard() != nil):
		j.excuse, j.orphaned = cmp.Or(j.excuse, unknownDependency), time.Now()
	case first == nil && time.Since(j.orphaned) < 2*boxPatience:
		j.excuse = cmp.Or(j.excuse, unknownDependency)
	case first == nil:
		return d.dequeueJob(c, r, lease.Cancelled, fmt.Sprintf("it was to run after job %s, which is no longer in this lab", r.After))
	case first.State == lease.Succeeded:
		// Another store may never hear of that success.
		if entry, err := d.spool.Entry(r.ID); err == nil {
			entry.Job.Hold.After = ""
			_ = d.spool.Update(entry)
		}
		r.After = ""
		c.AmendRequest(r)
	case first.State.Finished():
		return d.dequeueJob(c, r, lease.Cancelled, fmt.Sprintf("it was to run after job %s, whose state is %s", r.After, first.State))
	}
	return nil
}

// dequeueJob finishes a job that has not started. The box that has its entry then finds that, and removes it.
func (d *daemon) dequeueJob(c *store.Change, r lease.Request, state lease.JobState, reason string) error {
	record, err := d.stored(r.ID)
	if err != nil {
		return err
	}
	if c.Drop(r.ID); record != nil && !record.State.Finished() {
		record.Hold = lease.Hold{Request: r}
		c.FinishJob(record.Finish(state, reason, time.Now()))
	}
	return nil
}

// expireJobs cancels the jobs whose wait has run out. It goes by a plan that has nothing more to grant.
func (d *daemon) expireJobs() (wrote bool, err error) {
	c, reasons := d.store.Begin(), d.newExplainer()
	for id, j := range d.jobs {
		if j.expires.IsZero() || time.Now().Before(j.expires) || !c.Roomy() {
			continue
		}
		r := d.state.Requests[id]
		if r.Box != d.id {
			continue
		}
		reason, cause := reasons.explain(&r)
		// The reason is taken a moment before the job would be too late anyway, which would then be all that it said.
		if undecided := cause == lease.Probing || cause == lease.Due || len(r.Among) > 1; undecided && time.Since(r.Expires) < d.lateStart()-time.Second/2 {
			continue
		}
		if err := d.dequeueJob(c, r, lease.Cancelled, waitRanOut+reason); err != nil {
			return false, err
		}
	}
	return c.Size() > 0, d.commit(c)
}

const waitRanOut = "the wait ran out: "
