package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func stateOfArray(array *lease.Request) lease.JobState {
	if array.Array.Began.IsZero() {
		return lease.Queued
	}
	return lease.Running
}

// countsOf takes the running tasks from the claims. An array that has ended has no queued ones.
func countsOf(v *state.View, array *lease.Request, ended bool) *lease.Counts {
	c := array.Array.Counts
	c.Running = min(jobs.Running(v, array.ID), c.Queued)
	c.Queued -= c.Running
	if ended {
		c.Queued, c.Cancelled = 0, c.Cancelled+c.Queued
	}
	return &c
}

// explainArray gives an unfinished one's counts, and why its next task waits, at length and in a few words.
func explainArray(v *state.View, array *lease.Request, reasons state.Explainer) (reason, cause string, start time.Time) {
	counts, p := countsOf(v, array, false), array.Array
	next := cmp.Or(append(v.Index.Tasks(array.ID), array)...)
	if array.Deferred() || v.Aside(array.ID) != nil {
		next = array
	}
	switch silence := v.Silence(array.Box, v.NameOf(array.Box)); {
	case array.Box != v.Self && silence != "":
		reason = "only its own box queues its tasks and counts them, and " + silence
		cause = "its box does not answer"
	case p.Stopped != "":
		reason = "no more tasks start, because " + p.Stopped
		cause = "no more tasks start"
	case counts.Queued == 0:
		return counts.String(), "its last tasks are running", start
	case p.MaxRunning > 0 && counts.Running >= p.MaxRunning && !array.Paused:
		reason = fmt.Sprintf("--max-running is %d", p.MaxRunning)
		cause = reason
	default:
		plan, wait := reasons.Locate(next)
		reason, _ = jobs.Explain(v, plan, wait)
		cause = v.Summarize(plan, wait)
		if wait != nil {
			start = plan.Start(*wait)
		}
	}
	return counts.String() + "; " + reason, cause, start
}

// describeSweep adds what only an array or a task has. own says that the reader may see all of it.
func describeSweep(v *state.View, report *protocol.Job, job lease.Job, own bool) {
	if p := job.Hold.Array; p != nil {
		report.Counts, report.MaxRunning = countsOf(v, &job.Hold.Request, job.State.Finished()), p.MaxRunning
		report.Started, report.MaxFails = protocol.OrNull(p.Began), cmp.Or(job.Spec.Array, &lease.Array{}).MaxFails
	}
	task := job.Spec.Task
	if task == nil {
		return
	}
	array, _, _ := strings.Cut(string(report.ID), ".")
	report.Array, report.Task = lease.HoldID(array), &task.Number
	if !own {
		return
	}
	report.Entry, report.Params = task.Entry, map[string]string{}
	for _, value := range task.Values {
		report.Params[value.Name] = value.Value
	}
}

// addTasks fills a page with the tasks of its query's array.
func (w *jobsWriter) addTasks(ctx context.Context, page *jobsPage) error {
	var s *store.Store
	var array lease.Job
	running := map[lease.HoldID]bool{}
	err := w.box.Observe(ctx, func(v *state.View) (err error) {
		if array, err = w.engine.Jobs.Find(v, w.who, page.Array); err != nil {
			return err
		}
		if array.Spec.Array == nil {
			return protocol.Errorf(protocol.InvalidRequest, "job %s is no array", array.Hold.JobName()).With("to see it:  dibs show " + string(array.Hold.JobName()))
		}
		s, page.here, array = v.Store(), v.Self, jobs.AsItIs(v, array)
		for _, h := range v.Claims {
			running[h.Lineage.Name] = true
		}
		return nil
	})
	if err != nil {
		return err
	}
	var batch []lease.Job
	for row, err := range w.engine.Jobs.Tasks(ctx, array) {
		if err != nil {
			return err
		}
		as := row.Mark.Stage.State()
		if row.Mark.Stage == sweep.Issued && running[array.Hold.TaskLineage(array.Spec.Array.Number(row.Index)).Name] {
			as = lease.Running
		} else if row.Mark.Stage == sweep.Pending && array.State.Finished() {
			as = lease.Cancelled
		}
		// Most of a large array is passed over without a look at its records.
		if !page.selects(as, &array.Hold.Request) || !page.readsRecords() && !page.counts() {
			if page.more {
				break
			}
			continue
		}
		batch = append(batch, jobs.TaskOf(array, row.Index, row.Mark, row.Entry))
		if len(batch) < recordsAtOnce {
			continue
		}
		if err := w.addRecorded(ctx, s, page, batch); err != nil || page.more {
			return err
		}
		batch = nil
	}
	return w.addRecorded(ctx, s, page, batch)
}

// addRecorded adds tasks as their records have them, where they have any.
func (w *jobsWriter) addRecorded(ctx context.Context, s *store.Store, page *jobsPage, tasks []lease.Job) error {
	ids := make([]lease.HoldID, len(tasks))
	for i, task := range tasks {
		ids[i] = task.Hold.ID
	}
	records, err := s.Jobs(ctx, ids)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	for _, task := range tasks {
		if record, found := records[task.Hold.ID]; found {
			// An older box leaves these out of a record that it rewrites.
			record.Spec, record.Hold.Lineage = task.Spec, cmp.Or(record.Hold.Lineage, task.Hold.Lineage)
			task = record
		}
		if page.readsRecords() && (!page.matches(task) || !page.counts()) {
			continue
		}
		if err := w.add(ctx, task); err != nil {
			return err
		}
	}
	return nil
}
