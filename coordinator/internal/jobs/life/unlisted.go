package life

import (
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Files is what a box's own disk says of a job.
type Files struct {
	// Entry has the job's last hold, as one of this box.
	Entry  lease.Job
	Result holder.Result
}

// MayRun reports whether Unlisted needs to know if the job's processes are gone.
func MayRun(j Job, f Files) bool {
	return f.Result.Started && j.Phase != Over && f.Result.Ended.IsZero() && f.Entry.Hold.Placed()
}

// Unlisted decides for a job that has no request and no claim. It is new, or has finished, or the store has lost it.
// record is the store's, or nil. running says that it may run, and is not proven gone.
func Unlisted(j Job, f Files, record *lease.Job, running bool, lab Lab, now time.Time) (Job, Step) {
	if f.Result.Started {
		j.Phase = max(j.Phase, Started)
	}
	switch {
	case running:
		return j, Step{Action: Restore, Record: &f.Entry}
	case record != nil && record.Fingerprint != f.Entry.Fingerprint:
		return j, Step{Action: GiveUp, Record: &f.Entry}
	// A restored store took it for queued, and it was ended there while this box was away.
	case record != nil && record.State.Finished() && !record.Ran() && f.Result.Started && f.Entry.Hold.Placed():
		truth := Conclude(f.Entry, f.Result, now)
		// The store files a record under its end, so this one replaces the other.
		truth.Ended, truth.Again = record.Ended, false
		return j, Step{Action: Finish, Record: &truth}
	case record != nil && record.State.Finished():
		return j, Step{Action: Archive, Record: record}
	case f.Result.Started || f.Entry.Hold.Cancel.Name != "":
		return j, Step{Action: Finish, Record: new(Conclude(f.Entry, f.Result, now))}
	}
	j = j.Unstart()
	job := f.Entry
	job.Hold = lease.Hold{Request: job.Hold.Request}
	job.Hold.Holder = lease.Process{}
	switch j.Phase {
	case Waiting:
		job.Hold.Among = nil
	case Given:
		job.Hold.Among = []lease.BoxID{j.TakenBy}
	default:
	}
	switch {
	// That box may have run it already.
	case record == nil && j.Unconfirmed && lab.Unheard:
		return j, Step{}
	case record == nil:
		return j, Step{Action: Submit, Record: &job}
	case record.Hold.Box == lab.Self || !lab.Knows(record.Hold.Box):
		return j, Step{Action: Enqueue, Record: &job}
	default:
		return j, Step{Action: Forget}
	}
}
