package jobs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"iter"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// TaskOf returns a task as its array and its mark have it, with a state and a reason for where it has no record.
func TaskOf(array lease.Job, index int, mark sweep.Mark, entry string) lease.Job {
	task, r := array.Spec.Array.Task(index, entry), array.Hold.Request
	r.Lineage = mark.Lineage(&r, task.Number)
	r.ID, r.Array, r.Edits = r.Lineage.ID(), nil, lease.Edits{}
	r.After, r.Awaits, r.Begin, r.Paused = "", nil, time.Time{}, false
	spec := array.Spec
	job := lease.Job{Hold: lease.Hold{Request: r}, Origin: array.Origin, State: mark.Stage.State(), Spec: lease.JobSpec{
		Version: spec.Version, Command: task.Fill(spec.Command), Dir: spec.Dir, Timeout: r.Timeout, KillLeftovers: spec.KillLeftovers, Scripts: spec.Scripts,
		Retries: spec.Retries, Output: spec.Output, StoredScript: spec.StoredScript, Task: &task,
	}}
	switch {
	case mark.Stage == sweep.Skipped, mark.Stage == sweep.Pending && array.State.Finished():
		job.State, job.Reason = lease.Cancelled, "its array ended before its turn"
	case job.State == lease.Queued:
		job.Reason = "it waits for its turn in its array"
	default:
		job.Reason, job.Hold.Lineage.Ran = "its record has left the history", max(0, r.Lineage.Ran-1)
	}
	return job
}

// readEntries returns the lines for so many tasks from an index on, or none if the array has no list.
func (m *Manager) readEntries(id lease.HoldID, spec *lease.Array, from, count int) ([]byte, error) {
	if spec.Entries == 0 {
		return nil, nil
	}
	read := func(at, size int64) ([]byte, error) { return m.spool.ReadPart(id, spool.Entries, at, size) }
	return sweep.ReadEntries(read, spec.Line(from), spec.Line(from+count-1)-spec.Line(from)+1)
}

// TasksRequest asks the box of an array about some of its tasks.
type TasksRequest struct {
	protocol.Envelope
	ID    lease.HoldID `json:"id"`
	Array lease.Array  `json:"array"`
	From  int          `json:"from"`
	Count int          `json:"count"`
}

// TasksReply has their part of the ledger, and of the list.
type TasksReply struct {
	protocol.Envelope
	Ledger  []byte `json:"ledger"`
	Entries []byte `json:"entries"`
}

// ServeTasks reads the files of an array of this box. It needs no lock.
func (m *Manager) ServeTasks(_ context.Context, _ lease.BoxID, q *TasksRequest) (*TasksReply, error) {
	if !m.box.Ready() || !q.ID.Valid() {
		return nil, protocol.Errorf(protocol.Unavailable, "its coordinator is starting")
	}
	ledger, unread := m.spool.ReadPart(q.ID, spool.Ledger, int64(q.From*sweep.MarkSize), int64(q.Count*sweep.MarkSize))
	entries, err := m.readEntries(q.ID, &q.Array, q.From, q.Count)
	switch err = cmp.Or(unread, err); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, protocol.Errorf(protocol.NotFound, "the list of its tasks is gone; it is kept for %s (jobs.keep_logs)", lease.Span(m.box.Config.Jobs.KeepLogs))
	case err != nil || len(ledger) != q.Count*sweep.MarkSize:
		return nil, protocol.Errorf(protocol.Failed, "cannot read the list of its tasks: %w", cmp.Or(err, sweep.ErrDamaged))
	}
	return &TasksReply{Ledger: ledger, Entries: entries}, nil
}

// Task is a row of an array's ledger.
type Task struct {
	Index int
	Mark  sweep.Mark
	Entry string
}

// Tasks yields all of an array's, in order. It asks the array's box, and must not have the lock.
func (m *Manager) Tasks(ctx context.Context, array lease.Job) iter.Seq2[Task, error] {
	spec, page := array.Spec.Array, 20_000
	// So that the longest lines fit a message between boxes.
	if spec.Entries > 0 {
		page = 500
	}
	return func(yield func(Task, error) bool) {
		for from := 0; from < spec.Size(); from += page {
			q := &TasksRequest{ID: array.Hold.ID, Array: *spec, From: from, Count: min(page, spec.Size()-from)}
			reply, err := ask(ctx, m, array.Hold.Box, RouteTasks, m.ServeTasks, q, &TasksReply{})
			if err != nil {
				yield(Task{}, err)
				return
			}
			lines := strings.Split(string(reply.Entries), "\n")
			for i := range q.Count {
				task := Task{Index: from + i, Mark: sweep.MarkAt(reply.Ledger, i)}
				if spec.Entries > 0 {
					task.Entry = lines[spec.Line(task.Index)-spec.Line(from)]
				}
				if !yield(task, nil) {
					return
				}
			}
		}
	}
}
