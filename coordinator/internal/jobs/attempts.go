package jobs

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// following lists an attempt and those after it.
func (m *Manager) following(v *state.View, job lease.Job) ([]lease.Job, error) {
	attempts := []lease.Job{job}
	for job.State.Finished() && job.State != lease.Succeeded {
		next := job.Next()
		record, err := m.Record(v, next.Hold.ID)
		switch {
		case err != nil:
			return nil, err
		case record != nil:
			job = *record
			// An older box leaves this out of a record that it rewrites.
			job.Hold.Lineage = cmp.Or(job.Hold.Lineage, next.Hold.Lineage)
			attempts = append(attempts, job)
		case job.Again && v.Knows(job.Hold.Box):
			next.State, next.Reason = lease.Queued, "an attempt did not succeed, and its box is about to queue the next"
			return append(attempts, next), nil
		default:
			return attempts, nil
		}
	}
	return attempts, nil
}

// Latest is Find for a hold's id or a task's name. It returns nil if the store knows of no such job.
func (m *Manager) Latest(v *state.View, id lease.HoldID) (*lease.Job, error) {
	arrayID, number, isTask := cutTask(string(id))
	record, err := v.Job(lease.HoldID(arrayID))
	if record == nil || err != nil {
		return nil, err
	}
	attempts, err := m.following(v, *record)
	if array := last(attempts); err == nil && isTask && array.Spec.Array != nil {
		attempts, err = m.attemptsAtTask(v, *array, number)
	}
	if protocol.HasCode(err, protocol.JobNotFound) {
		return nil, nil
	}
	return last(attempts), err
}

func last(attempts []lease.Job) *lease.Job {
	if len(attempts) == 0 {
		return nil
	}
	return &attempts[len(attempts)-1]
}

// laterAttempt returns an unfinished one at the job with this name, or nil.
func (m *Manager) laterAttempt(v *state.View, name lease.HoldID) (*lease.Job, error) {
	if !name.Valid() {
		return nil, nil
	}
	for id, h := range v.Claims {
		if h.Lineage.Name == name {
			return m.Record(v, id)
		}
	}
	if id := v.Index.Retried(name); id != "" {
		return m.Record(v, id)
	}
	return nil, nil
}

// cutTask returns the whole name if it is not that of a task.
func cutTask(name string) (array string, number int, isTask bool) {
	dot := strings.LastIndexByte(name, '.')
	parsed, err := strconv.ParseUint(strings.TrimSpace(name[dot+1:]), 10, 31)
	if dot < 0 || err != nil {
		return name, 0, false
	}
	return name[:dot], int(parsed), true
}

// attemptsAtTask goes by the array's word for a task that has no record.
func (m *Manager) attemptsAtTask(v *state.View, array lease.Job, number int) (attempts []lease.Job, err error) {
	array = AsItIs(v, array)
	index, found := array.Spec.Array.Index(number)
	if !found {
		return nil, protocol.Errorf(protocol.JobNotFound, "array %s has no task %d", array.Hold.JobName(), number).With(fmt.Sprintf("to see its tasks:  dibs jobs %s", array.Hold.JobName()))
	}
	progress, lineage := array.Hold.Array, array.Hold.TaskLineage(number)
	// The history may have dropped those of earlier rounds.
	for ; lineage.Serial <= progress.Round && attempts == nil; lineage.Serial++ {
		record, err := m.Record(v, lineage.ID())
		if record != nil {
			record.Hold.Lineage = cmp.Or(record.Hold.Lineage, lineage)
			attempts, err = m.following(v, *record)
		}
		if err != nil {
			return nil, err
		}
	}
	toCome := TaskOf(array, index, sweep.Mark{}, "")
	switch latest := last(attempts); {
	case latest == nil && index < progress.Next:
		return nil, protocol.Errorf(protocol.JobNotFound, "task %s has no record: it never started, or has left the history", lineage.Name).
			With(fmt.Sprintf("to see what became of it:  dibs jobs %s", array.Hold.JobName()))
	case latest == nil:
		return []lease.Job{toCome}, nil
	case latest.State.Finished() && latest.State != lease.Succeeded && latest.Hold.Lineage.Round < progress.Round && index >= progress.Next && !array.State.Finished():
		next := latest.Next()
		toCome.Hold.ID, toCome.Hold.Lineage, toCome.Spec = next.Hold.ID, next.Hold.Lineage, next.Spec
		return append(attempts, toCome), nil
	}
	return attempts, nil
}

// addNext gives the spool the attempt that follows a finished one of this box. It is safe to repeat.
// It goes to the back of the queue, unless the last was preempted.
func (m *Manager) addNext(tx *state.Tx, finished lease.Job) error {
	next := life.Again(finished, time.Now())
	if known, err := m.knowsOf(tx.View, next.Hold.ID); known || err != nil {
		return err
	}
	entry, unread := m.spool.Entry(finished.Hold.ID)
	environment, err := m.spool.Environment(finished.Hold.ID)
	switch err = cmp.Or(unread, err); {
	case spool.Damaged(err):
		return tx.Write(func(c *store.Change) { c.FinishJob(next.Finish(lease.Lost, missingFiles(tx.View), time.Now())) })
	case err != nil:
		return err
	}
	m.Cards.Stamp(tx, &next.Hold.Request)
	if life.GaveWay(finished) {
		next.Hold.Order = finished.Hold.Order
	}
	entry.Job, entry.Follows = next, finished.Hold.ID
	return m.addOffspring(entry, environment)
}

// knowsOf reports whether an attempt has been made already.
func (m *Manager) knowsOf(v *state.View, id lease.HoldID) (bool, error) {
	if m.jobs[id] != nil || m.spool.Finished(id) != nil {
		return true, nil
	}
	record, err := v.Job(id)
	return record != nil, err
}

func (m *Manager) addOffspring(entry spool.Entry, environment [][]byte, parts ...spool.Content) error {
	entry.TakenBy, entry.Unconfirmed = "", false
	if err := m.spool.Add(entry, environment, parts...); err != nil {
		return err
	}
	m.adopt(entry, false)
	return nil
}

// submitOffspring gives the store a task or a later attempt, but only once nothing could make this box add it a second time.
func (r *round) submitOffspring(job lease.Job) error {
	id := job.Hold.ID
	entry, err := r.spool.Entry(id)
	if err != nil {
		return err
	}
	if r.jobs[entry.Follows] != nil {
		r.agenda.later.add(id)
		return nil
	}
	if entry.Follows != "" {
		r.spool.Retried(entry.Follows)
	}
	if parent := r.jobs[job.Hold.Lineage.Array]; parent != nil && job.Spec.Task != nil {
		a, err := r.openArray(job.Hold.Lineage.Array, parent)
		if err != nil {
			return err
		}
		// A crash or an error came between this entry and its mark. The array issues it again.
		if index, _ := a.spec.Index(job.Spec.Task.Number); a.At(index).Stage == sweep.Pending {
			r.forget(id)
			return nil
		}
	}
	r.change.Submit(job)
	return nil
}
