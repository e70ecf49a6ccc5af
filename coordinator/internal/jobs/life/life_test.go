package life_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

var (
	now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	lab = life.Lab{Self: "here", Knows: func(box lease.BoxID) bool { return box != "gone" }}
)

func TestQueued(t *testing.T) {
	own, after := lease.Request{Box: "here"}, lease.Request{Box: "here", After: "first"}
	among := func(boxes ...lease.BoxID) lease.Request { return lease.Request{Box: "here", Among: boxes} }
	ended := func(state lease.JobState) life.Dependency { return life.Dependency{Record: &lease.Job{State: state}} }
	waiting := life.Job{Phase: life.Waiting}
	for _, c := range []struct {
		name    string
		job     life.Job
		request lease.Request
		first   life.Dependency
		action  life.Action
		state   lease.JobState
	}{
		{name: "waits", job: waiting, request: own, action: life.Stay},
		{name: "has started already", job: life.Job{Phase: life.Started}, request: own, action: life.Drop},
		{name: "has been fetched", job: waiting, request: lease.Request{Box: "there", Among: []lease.BoxID{"here"}}, action: life.Bind},
		{name: "is another box's now", job: life.Job{Phase: life.Given, TakenBy: "there"}, request: lease.Request{Box: "there"}, action: life.Forget},
		{name: "is given to one of several", job: life.Job{Phase: life.Given, TakenBy: "there"}, request: among("here", "there"), action: life.Amend},
		{name: "was given to a box that left", job: life.Job{Phase: life.Given, TakenBy: "gone"}, request: among("gone"), action: life.Dequeue, state: lease.Lost},
		{name: "loses one of its boxes", request: among("there", "gone"), action: life.Amend},
		{name: "loses its only box", request: among("gone"), action: life.Dequeue, state: lease.Failed},
		{name: "cannot be started", job: life.Job{Phase: life.Waiting, Fault: "no"}, request: own, action: life.Dequeue, state: lease.Failed},
		{name: "follows one that runs", job: waiting, request: after, first: life.Dependency{Unfinished: "first"}, action: life.Stay},
		{name: "follows a success", job: waiting, request: after, first: ended(lease.Succeeded), action: life.Amend},
		{name: "follows a failure", job: waiting, request: after, first: ended(lease.Failed), action: life.Dequeue, state: lease.Cancelled},
	} {
		if _, step := life.Queued(c.job, &c.request, life.Others{Awaited: []life.Dependency{c.first}[:len(c.request.Dependencies())]}, lab, now); step.Action != c.action || step.State != c.state {
			t.Errorf("a job that %s: got %+v, want action %d and state %q", c.name, step, c.action, c.state)
		}
	}
}

func TestMissingDependencyIsAwaitedWhileABoxIsUnheard(t *testing.T) {
	j, r, unheard := life.Job{Phase: life.Waiting}, lease.Request{Box: "here", After: "first"}, lab
	unheard.Unheard = true
	for _, c := range []struct {
		lab    life.Lab
		at     time.Duration
		action life.Action
	}{{unheard, 0, life.Stay}, {unheard, time.Hour, life.Stay}, {lab, time.Hour + time.Second, life.Stay}, {lab, 2 * time.Hour, life.Dequeue}} {
		var step life.Step
		if j, step = life.Queued(j, &r, life.Others{Awaited: make([]life.Dependency, 1)}, c.lab, now.Add(c.at)); step.Action != c.action || j.Hindrance() == "" {
			t.Errorf("after %v: got %+v, and the hindrance %q", c.at, step, j.Hindrance())
		}
	}
}

func TestConclude(t *testing.T) {
	for _, c := range []struct {
		result    holder.Result
		cancelled bool
		want      lease.JobState
	}{
		{holder.Result{Started: true, ExitCode: new(0)}, false, lease.Succeeded},
		{holder.Result{Started: true, ExitCode: new(0)}, true, lease.Succeeded},
		{holder.Result{Started: true, ExitCode: new(0), Terminated: true}, true, lease.Cancelled},
		{holder.Result{Started: true, ExitCode: new(0), TimedOut: true}, false, lease.TimedOut},
		{holder.Result{Started: true, ExitCode: new(3)}, false, lease.Failed},
		{holder.Result{Started: true}, false, lease.Lost},
		{holder.Result{}, false, lease.Failed},
		{holder.Result{}, true, lease.Cancelled},
	} {
		var job lease.Job
		if c.cancelled {
			job.Hold.Cancel.Name = "ana"
		}
		if got := life.Conclude(job, c.result, now); got.State != c.want {
			t.Errorf("%+v, cancelled %v: got %s (%s), want %s", c.result, c.cancelled, got.State, got.Reason, c.want)
		}
	}
}

// Whatever the store says of it, a job that has started by its files never gets back into a queue, and is not finished while it may run.
func TestStartedJobIsNeverQueuedAgain(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	coin := func() bool { return random.IntN(2) == 0 }
	boxes := []lease.BoxID{"here", "there", "gone"}
	for range 5000 {
		j := life.Job{Phase: life.Phase(random.IntN(int(life.Over) + 1)), TakenBy: boxes[random.IntN(3)], Unconfirmed: coin()}
		files := life.Files{Result: holder.Result{Started: true}}
		var record *lease.Job
		if coin() {
			record = &lease.Job{State: []lease.JobState{lease.Queued, lease.Cancelled}[random.IntN(2)]}
			record.Hold.Box = boxes[random.IntN(3)]
		}
		running := coin()
		next, step := life.Unlisted(j, files, record, running, lab, now)
		if step.Action == life.Submit || step.Action == life.Enqueue || next.Phase < life.Started || running != (step.Action == life.Restore) {
			t.Fatalf("%+v with the record %+v, running %v: got %+v and %+v", j, record, running, next, step)
		}
		if _, step := life.Queued(next, &lease.Request{Box: boxes[random.IntN(3)]}, life.Others{}, lab, now); step.Action != life.Drop {
			t.Fatalf("%+v stays in a queue: %+v", next, step)
		}
	}
}
