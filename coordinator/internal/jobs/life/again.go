package life

import (
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/lease"
)

// The pause before a retry doubles each time, between these two.
const firstPause, longestPause = 2 * time.Second, 10 * time.Minute

// triesAgain is for an attempt that has started, and whose processes are proven gone.
func triesAgain(last lease.Job) bool {
	h := last.Hold
	return last.State != lease.Succeeded && h.Cancel.Name == "" && h.Lineage.Failures < last.Spec.Retries && h.Lineage.Serial < sweep.MostSerials
}

// Again returns the attempt that a job has asked for, after one that says so.
func Again(last lease.Job, now time.Time) lease.Job {
	next := last.Next()
	next.Hold.Begin = now.Add(min(firstPause<<min(last.Hold.Lineage.Failures, 16), longestPause)).UTC()
	next.Hold.Lineage.Failures++
	return next
}

// Edited gives a request all that an edit can change, as another has it. Which boxes may take the job is left to the caller.
func Edited(r, from lease.Request) lease.Request {
	r.Edits, r.Note, r.Priority, r.Paused, r.Timeout, r.Grace = from.Edits, from.Note, from.Priority, from.Paused, from.Timeout, from.Grace
	r.Count, r.Cardless, r.Named, r.Memory, r.DespiteBusy = from.Count, from.Cardless, from.Named, from.Memory, from.DespiteBusy
	r.Demands = from.Demands
	if r.Array != nil && from.Array != nil {
		r.Array = new(*r.Array)
		r.Array.MaxRunning = from.Array.MaxRunning
	}
	return r
}

// Limit is a job's time limit as it is now, or zero.
func Limit(j lease.Job) time.Duration {
	if j.Hold.Edits.Count > 0 {
		return j.Hold.Timeout
	}
	return j.Spec.Timeout
}
