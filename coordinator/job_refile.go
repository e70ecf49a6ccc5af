package coordinator

import (
	"cmp"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// refile deals with an entry that has no request and no claim. The job is new, or has finished, or the store has lost it.
func (d *daemon) refile(c *store.Change, id lease.HoldID, j *job) error {
	record, err := d.stored(id)
	if err != nil {
		return err
	}
	finished := record != nil && record.State.Finished()
	entry, err := d.spool.Entry(id)
	if spool.Damaged(err) {
		d.log.Error("cannot read a job's entry", "error", err)
		if record != nil && !finished && record.Hold.Box == d.id {
			c.FinishJob(record.Finish(lease.Lost, d.missingFiles(), time.Now()))
		} else {
			d.forgetJob(id)
		}
		return nil
	}
	result, unread := d.spool.Result(id)
	if err := cmp.Or(err, unread); err != nil {
		return err
	}
	job := entry.Job
	h := *cmp.Or(j.hold, &job.Hold)
	h.Box = d.id
	d.rebind(h.Cards)
	switch j.started = result.Started; {
	case j.started && !j.over && result.Ended.IsZero() && len(h.Cards) > 0 && d.newWatch(h).Examine().Verdict != lease.Dead:
		d.log.Warn("found a running job that the store lacked", "job", id, "cards", lease.CardIDs(h.Cards))
		c.Restore(h)
	case record != nil && record.Fingerprint != job.Fingerprint:
		d.log.Error("the store has another job with this id, so this one is given up", "job", id, "program", h.Program)
		d.forgetJob(id)
	case finished:
		d.archive(*record)
	case j.started || h.Cancel.Name != "":
		job.Hold = h
		c.FinishJob(concluded(job, result))
	default:
		d.requeueEntry(c, job, j, record)
	}
	return nil
}

func (d *daemon) requeueEntry(c *store.Change, job lease.Job, j *job, record *lease.Job) {
	job.Hold, j.hold, j.over = lease.Hold{Request: job.Hold.Request}, nil, false
	job.Hold.Box, job.Hold.Holder = d.id, lease.Process{}
	if j.here {
		job.Hold.Among = nil
	} else if j.heir != "" {
		job.Hold.Among = []lease.BoxID{j.heir}
	}
	switch {
	case record == nil:
		c.Submit(job)
	case record.Hold.Box == d.id || !d.knows(record.Hold.Box):
		c.Enqueue(job.Hold.Request)
	default:
		d.forgetJob(job.Hold.ID)
	}
}
