package life

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Dependency is a job that another waits for. With neither field set, the store knows nothing of it.
type Dependency struct {
	// Unfinished is the id to look for it under next. Otherwise Record is that of its last attempt.
	Unfinished lease.HoldID
	Record     *lease.Job
}

func (d Dependency) missing() bool { return d.Unfinished == "" && d.Record == nil }

// Others is what has become of the jobs that a queued one heeds.
type Others struct {
	// Awaited has one for each of its request's Dependencies.
	Awaited []Dependency
	// Array is for a task. Stopped says why that array starts no more of them, while it is unfinished.
	Array   Dependency
	Stopped string
}

// A box that has spoken may take a moment to store its jobs. One of its arrays is given longer, because much hangs on it.
const (
	longestOrphaned = 6 * time.Second
	LongestUnseen   = time.Minute
)

// follow decides for a job that its own box would start.
func follow(j Job, r lease.Request, others Others, lab Lab, now time.Time) (Job, Step) {
	task := r.Lineage.Array != ""
	if task && others.Array.Record != nil {
		return j, dequeue(lease.Cancelled, "its array has ended: "+others.Array.Record.Reason)
	}
	if others.Stopped != "" {
		return j, dequeue(lease.Cancelled, "its array was stopped: "+others.Stopped)
	}
	step := await(r, others.Awaited, now)
	missing, patience := lease.HoldID(""), longestOrphaned
	if at := slices.IndexFunc(others.Awaited, Dependency.missing); at >= 0 {
		missing = r.Dependencies()[at].Job
	} else if task && others.Array.missing() {
		missing, patience = r.Lineage.Array, LongestUnseen
	}
	switch {
	case missing == "":
		j.Orphaned = time.Time{}
	case j.Orphaned.IsZero() || lab.Unheard:
		j.Orphaned = now
	case step.Action == Stay && now.Sub(j.Orphaned) >= patience:
		return j, dequeue(lease.Cancelled, fmt.Sprintf("it was to run after job %s, which is no longer in this lab", missing))
	}
	return j, step
}

// await takes out of a request what need not be waited for any more, or gives the job up.
func await(r lease.Request, awaited []Dependency, now time.Time) Step {
	needs := r.Dependencies()
	onFailure := func(d lease.Dependency) bool { return d.On == lease.OnFailure }
	var left []lease.Dependency
	var failed bool
	for i, need := range needs {
		record := awaited[i].Record
		switch {
		case record == nil:
			left = append(left, lease.Dependency{Job: cmp.Or(awaited[i].Unfinished, need.Job), On: need.On})
		case record.State == lease.Succeeded:
		case need.On == lease.OnSuccess:
			step := dequeue(lease.Cancelled, fmt.Sprintf("it was to run after job %s, whose state is %s", record.Hold.JobName(), record.State))
			step.For = record.Hold.JobName()
			return step
		case need.On == lease.OnFailure:
			failed = true
		}
	}
	if failed {
		left = slices.DeleteFunc(left, onFailure)
	} else if slices.ContainsFunc(needs, onFailure) && !slices.ContainsFunc(left, onFailure) {
		return dequeue(lease.Cancelled, "it was to run after a failure, and the jobs that it waited for have succeeded")
	}
	// A task's pause is ended by its array, which must have a place for it.
	due := !r.Begin.IsZero() && !now.Before(r.Begin) && r.Lineage.Array == ""
	if !due && slices.Equal(left, needs) {
		return Step{}
	}
	if due {
		r.Begin = time.Time{}
	}
	return amend(Awaiting(r, left))
}

// Awaiting returns a request with these dependencies. A single success is written as an older release reads it.
func Awaiting(r lease.Request, needs []lease.Dependency) lease.Request {
	r.After, r.Awaits = "", nil
	if len(needs) > 0 {
		r.After = needs[0].Job
	}
	if !slices.Equal(needs, r.Dependencies()) {
		r.Awaits = needs
	}
	return r
}

// Deferral words why a job gets no card yet. It is empty if the rules can say that themselves.
func Deferral(r *lease.Request) string {
	verbs := map[lease.Condition]string{lease.OnSuccess: "succeed", lease.OnEnd: "end", lease.OnFailure: "fail"}
	switch {
	case r.Paused:
		return fmt.Sprintf("it is paused; to let it start:  dibs update %s --paused=false", r.JobName())
	case len(r.Awaits) > 1:
		return fmt.Sprintf("it waits for job %s to %s, and for %d more", r.After, verbs[r.Awaits[0].On], len(r.Awaits)-1)
	case len(r.Awaits) == 1:
		return fmt.Sprintf("it waits for job %s to %s", r.After, verbs[r.Awaits[0].On])
	case r.After != "":
		return ""
	case r.Lineage.Failures > 0:
		return fmt.Sprintf("attempt %d did not succeed, and the next may start at %s", r.Lineage.Ran, r.Begin.Local().Format(time.DateTime))
	default:
		return "it may start at " + r.Begin.Local().Format(time.DateTime)
	}
}
