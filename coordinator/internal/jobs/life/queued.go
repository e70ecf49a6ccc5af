package life

import (
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Lab is what a decision needs to know of the boxes.
type Lab struct {
	Self  lease.BoxID
	Knows func(lease.BoxID) bool
	// Unheard says that some box has not written to the store since it was restored, and so may have jobs that it lacks.
	Unheard bool
}

// Dependency is the job that another waits for.
type Dependency struct {
	// Unfinished says that it is queued or running. Otherwise Record is the store's, or nil.
	Unfinished bool
	Record     *lease.Job
}

// longestOrphaned is how long a box that has spoken may still take to store its jobs.
const longestOrphaned = 6 * time.Second

// Queued decides for a job whose request is in the store. after matters only if that waits for another.
func Queued(j Job, r *lease.Request, after Dependency, lab Lab, now time.Time) (Job, Step) {
	gone := func(box lease.BoxID) bool { return !lab.Knows(box) }
	switch {
	// After a restore, the box that it came from has offered it again.
	case j.Phase >= Started:
		return j, Step{Action: Drop}
	case j.Phase == Waiting && r.Unbound():
		return j, Step{Action: Bind}
	case r.Box != lab.Self:
		return j, Step{Action: Forget}
	case j.Fault != "":
		return j, dequeue(lease.Failed, j.Fault)
	case j.Phase == Given && gone(j.TakenBy):
		return j, dequeue(lease.Lost, "the box that took it has left the lab")
	case j.Phase == Given && !slices.Equal(r.Among, []lease.BoxID{j.TakenBy}):
		return j, confine(*r, []lease.BoxID{j.TakenBy})
	case slices.ContainsFunc(r.Among, gone):
		return j, Narrow(*r, gone, "the box that was to run it has left the lab")
	case r.After == "":
		return j, Step{}
	case after.Unfinished || after.Record != nil:
		j.Orphaned = time.Time{}
		return j, follow(*r, after)
	case j.Orphaned.IsZero() || lab.Unheard:
		j.Orphaned = now
		return j, Step{}
	case now.Sub(j.Orphaned) < longestOrphaned:
		return j, Step{}
	default:
		return j, dequeue(lease.Cancelled, fmt.Sprintf("it was to run after job %s, which is no longer in this lab", r.After))
	}
}

func follow(r lease.Request, after Dependency) Step {
	switch {
	case after.Unfinished || !after.Record.State.Finished():
		return Step{}
	case after.Record.State == lease.Succeeded:
		r.After = ""
		return Step{Action: Unblock, Record: &lease.Job{Hold: lease.Hold{Request: r}}}
	default:
		return dequeue(lease.Cancelled, fmt.Sprintf("it was to run after job %s, whose state is %s", r.After, after.Record.State))
	}
}

// Narrow takes boxes out of those that may run a job. With none left, the job fails for this reason.
func Narrow(r lease.Request, out func(lease.BoxID) bool, reason string) Step {
	left := slices.DeleteFunc(slices.Clone(r.Among), out)
	if len(left) == 0 {
		return dequeue(lease.Failed, reason)
	}
	return confine(r, left)
}

func confine(r lease.Request, boxes []lease.BoxID) Step {
	r.Among = boxes
	return Step{Action: Amend, Record: &lease.Job{Hold: lease.Hold{Request: r}}}
}

func dequeue(state lease.JobState, reason string) Step {
	return Step{Action: Dequeue, State: state, Reason: reason}
}
