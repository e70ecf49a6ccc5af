package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// swept is an array, or a job with retries, as its submitter knows it.
type swept struct {
	submitted
	request protocol.Submit
	// names are those of its tasks, or its own.
	names []lease.HoldID
	// after is the one whose end it waits for, or nil. retried says that somebody has asked for that by hand.
	after   *swept
	retried bool
}

// flakyCommand fails now and then.
const flakyCommand = "flaky"

func (c *client) sweep() {
	request := protocol.Submit{ID: c.id, Command: []string{pick(c.world, "work", flakyCommand)}, Dir: "/", Want: c.want(), Retries: c.random.IntN(3)}
	request.Wait = nil
	if c.chance(0.5) {
		c.anywhere(&request)
	}
	if c.chance(0.2) {
		request.Cardless, request.Count, request.Preemptible = true, 0, false
	}
	s := &swept{submitted: submitted{id: c.id}, names: []lease.HoldID{c.id}}
	if c.chance(0.7) {
		request.Array, s.names = &protocol.Array{Ranges: []lease.Range{{Last: 1 + c.random.IntN(3), Step: 1}}, MaxRunning: c.random.IntN(3)}, nil
		for number := range request.Array.Ranges[0].Size() {
			s.names = append(s.names, lease.HoldID(fmt.Sprint(c.id, ".", number)))
		}
	}
	if len(c.sweeps) > 0 && c.chance(0.3) {
		s.after, s.mayNotRun = pick(c.world, c.sweeps...), true
		request.Needs = []lease.Dependency{{Job: s.after.id, On: lease.OnEnd}}
	}
	s.request, c.sweeps = request, append(c.sweeps, s)
	c.send(request, &s.submitted)
	for range c.random.IntN(3) {
		c.sleep(c.upTo(3 * time.Second))
		if s.accepted {
			c.meddle(s)
		}
	}
}

// meddle cancels, retries or updates a sweep or one of its tasks, from any box. If that fails, the sweep goes on as it was.
func (c *client) meddle(s *swept) {
	chosen, event := protocol.Selection{Jobs: []string{string(pick(c.world, s.id, pick(c.world, s.names...)))}}, pick(c.world, Cancel, Retry, Retry, Update)
	change := pick(c.world, protocol.JobChange{Priority: new(1)}, protocol.JobChange{Anywhere: true, Count: new(1)}, protocol.JobChange{Box: pick(c.world, c.machines...).name, Count: new(1)})
	s.mayNotRun, s.retried = s.mayNotRun || event == Cancel, s.retried || event == Retry
	c.cancelled[s.id] = c.cancelled[s.id] || event == Cancel
	c.note(event, chosen.Jobs[0])
	_ = c.call(pick(c.world, c.machines...), 10*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		if event == Retry {
			_, err := to.Jobs.Retry(ctx, who, &chosen)
			return err
		}
		return to.Box.Steadily(ctx, func() (err error) {
			if event == Cancel {
				_, err = to.Jobs.CancelMany(ctx, who, &chosen)
			} else {
				_, err = to.Jobs.Update(ctx, who, &protocol.JobsUpdate{Selection: chosen, Change: change})
			}
			return err
		})
	})
}

// running counts the jobs with these names that have a command alive.
func (w *world) running(names ...lease.HoldID) (count int) {
	for _, name := range names {
		if slices.ContainsFunc(w.attempts[name], (*process).alive) {
			count++
		}
	}
	return count
}

// beginAttempt checks a job's start against its sweep, if it has one, and returns the code that its command is to exit with.
func (w *world) beginAttempt(job lease.Job, command *process) (code int) {
	name := job.Hold.JobName()
	at := slices.IndexFunc(w.sweeps, func(s *swept) bool { return slices.Contains(s.names, name) })
	w.checkAttempt(job)
	if at < 0 {
		w.attempts[name] = append(w.attempts[name], command)
		return 0
	}
	s := w.sweeps[at]
	switch {
	case job.Hold.Lineage.Failures > s.request.Retries:
		w.violated("%s has used a retry that it did not ask for", string(name))
	// A guest may have been preempted just as its keeper was killed, which only the store knows.
	case !s.retried && !s.request.Preemptible && len(w.attempts[name]) > s.request.Retries:
		w.violated("%s has more attempts than it asked for", string(name))
	case s.request.Array != nil && s.request.Array.MaxRunning > 0 && w.running(s.names...) >= s.request.Array.MaxRunning:
		w.violated("%s passes its array's limit", string(name))
	case s.after != nil && !s.after.retried && w.running(s.after.names...) > 0:
		w.violated("%s starts before the end of what it waits for", string(name))
	}
	if job.Spec.Task != nil {
		w.note(TaskStarted, string(name))
	}
	if len(w.attempts[name]) > 0 {
		w.note(AttemptStarted, string(name))
	}
	w.attempts[name] = append(w.attempts[name], command)
	if job.Spec.Command[0] == flakyCommand && w.chance(0.5) {
		return 1
	}
	return 0
}

// checkSweep is for a lab at rest.
func (w *world) checkSweep(ctx context.Context, s *store.Store, sweep *swept) error {
	var last *lease.Job
	for id := sweep.id; ; id = last.Next().Hold.ID {
		record, err := s.Job(ctx, id)
		if err != nil {
			return err
		}
		if record == nil {
			break
		}
		last = record
	}
	skipped := slices.IndexFunc(sweep.names, func(name lease.HoldID) bool { return len(w.attempts[name]) == 0 })
	switch id := string(sweep.id); {
	case !sweep.accepted:
	case last == nil || !last.State.Finished() || last.Again:
		w.violated("job %s was accepted, and has no last record", id)
	case skipped >= 0 && (!sweep.mayNotRun || last.State == lease.Succeeded):
		w.violated("%s is skipped, and %s is %s: %s", string(sweep.names[skipped]), id, string(last.State), last.Reason)
	case last.Hold.Array != nil && last.Hold.Array.Counts.Total() != len(sweep.names):
		w.violated("array %s miscounts its tasks: %s", id, last.Reason)
	}
	return nil
}
