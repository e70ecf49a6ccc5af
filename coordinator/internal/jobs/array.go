package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// An array is a job that is never granted. The box that it was submitted on issues its tasks, a few at a time, as jobs of their own.
// A task counts against max-running from before the store hears of it until it has its last record, so no fault lets too many run.
// It gives its place up only while it pauses before a retry, and only the array's box ends that pause.

// array is what its box keeps in memory of an unfinished one.
type array struct {
	*sweep.Ledger
	spec *lease.Array
	// round and forgiven are the entry's.
	round, forgiven int
	// attempts has the id under which each issued task was last seen, and unseen since when the store has had none.
	attempts map[int]lease.HoldID
	unseen   map[int]time.Time
}

// mostIdle is how many of an array's tasks may be in the queue, with those that pause before a retry.
const mostIdle = 64

func (m *Manager) openArray(id lease.HoldID, j *job) (*array, error) {
	if j.array != nil {
		return j.array, nil
	}
	entry, err := m.spool.Entry(id)
	if err != nil {
		return nil, err
	}
	ledger, err := m.readLedger(entry.Job)
	if err != nil {
		return nil, err
	}
	j.array = &array{
		Ledger: ledger, spec: entry.Job.Spec.Array, round: entry.Job.Hold.Array.Round, forgiven: entry.Forgiven,
		attempts: map[int]lease.HoldID{}, unseen: map[int]time.Time{},
	}
	return j.array, nil
}

func (m *Manager) readLedger(array lease.Job) (*sweep.Ledger, error) {
	data, err := m.spool.ReadPart(array.Hold.ID, spool.Ledger, 0, math.MaxInt64)
	if err == nil && (array.Spec.Array == nil || array.Hold.Array == nil || len(data) != array.Spec.Array.Size()*sweep.MarkSize) {
		err = sweep.ErrDamaged
	}
	if err != nil {
		return nil, err
	}
	return sweep.NewLedger(data), nil
}

// progressOf is zero for an array that has no request.
func progressOf(v *state.View, id lease.HoldID) *lease.Progress {
	if r := v.Index.Request(id); r != nil && r.Array != nil {
		return r.Array
	}
	return &lease.Progress{}
}

// AsItIs gives an array's record the news of its request. Its progress is then not nil.
func AsItIs(v *state.View, array lease.Job) lease.Job {
	if r := v.Index.Request(array.Hold.ID); r != nil && IsJobs(*r, array) {
		array.Hold.Request = *r
	}
	array.Hold.Array = cmp.Or(array.Hold.Array, &lease.Progress{})
	return array
}

// Running counts the tasks of an array that hold cards, or may still run after a force.
func Running(v *state.View, array lease.HoldID) (count int) {
	for _, h := range v.Claims {
		if h.Lineage.Array == array {
			count++
		}
	}
	for _, force := range v.Forced {
		if force.Hold.Lineage.Array == array {
			count++
		}
	}
	return count
}

// tend notes which tasks have finished, issues more, and tells the store how far the array has come.
func (r *round) tend(request lease.Request, j *job) error {
	if j.Unconfirmed {
		return nil
	}
	switch a, err := r.openArray(request.ID, j); {
	case err == nil:
		return r.advanceArray(request, a)
	// Its tasks then find it ended.
	case request.Array.Cancel.Name != "":
		return r.dequeue(request, lease.Cancelled, request.Array.Stopped)
	case spool.Damaged(err):
		return r.dequeue(request, lease.Lost, missingFiles(r.tx.View))
	default:
		return err
	}
}

func (r *round) advanceArray(request lease.Request, a *array) error {
	stored := *request.Array
	p := stored
	request.Array, p.Round = &p, a.round
	seen, err := r.survey(&request, a)
	if err != nil {
		return err
	}
	p.Counts, p.Next = a.Counts(), min(a.Next(), seen.firstUnlisted)
	if p.Began.IsZero() && seen.begun {
		p.Began = r.now.UTC()
	}
	if failures := p.Counts.Failures() - a.forgiven; p.Stopped == "" && a.spec.MaxFails > 0 && failures >= a.spec.MaxFails && p.Counts.Queued > 0 {
		p.Stopped = fmt.Sprintf("it reached --max-fails %d", a.spec.MaxFails)
	}
	if len(a.Issued()) == 0 && (p.Stopped != "" || p.Counts.Queued == 0) {
		return r.finishUnstarted(request, life.ArrayEnded(p))
	}
	// Next matters only after a retry, and is not worth a write before.
	if p.Round == 0 {
		stored.Next = p.Next
	}
	if p != stored {
		r.change.AmendRequest(request)
	}
	if p.Stopped != "" || request.Deferred() {
		return nil
	}
	places, err := r.resume(request, a, seen)
	if err != nil {
		return err
	}
	return r.refill(request, a, seen, places)
}

// survey is what has been found of the issued tasks.
type survey struct {
	// ready wait for nothing but cards, and idle are all that do not run.
	ready, idle int
	// placeless counts those that pause and have no place yet, and due are those whose pauses are over.
	placeless int
	due       []pausedTask
	// firstUnlisted is the lowest index of a task that the store has no request or claim for.
	firstUnlisted int
	begun         bool
}

type pausedTask struct {
	index   int
	request lease.Request
}

// survey marks the tasks that have finished.
func (r *round) survey(request *lease.Request, a *array) (seen survey, err error) {
	seen.firstUnlisted = a.Size()
	var finished []marking
	for _, index := range a.Issued() {
		mark, err := r.lookAtTask(request, a, index)
		if err != nil {
			return seen, err
		}
		id := a.attempts[index]
		if mark.Stage != sweep.Issued {
			finished, seen.begun = append(finished, marking{index, mark}), seen.begun || mark.Ran > 0
			continue
		}
		r.arrayOf[id] = request.ID
		switch queued := r.tx.Index.Request(id); {
		case queued != nil && !queued.Begin.IsZero():
			seen.idle++
			if queued.Lineage.Serial > int(mark.Serial) {
				seen.placeless++
			}
			if !r.now.Before(queued.Begin) {
				seen.due = append(seen.due, pausedTask{index, *queued})
			}
			r.agenda.later.add(request.ID)
		case queued != nil && queued.Deferred():
			seen.idle++
		case queued != nil:
			seen.idle, seen.ready = seen.idle+1, seen.ready+1
		case r.tx.Unfinished(id):
			seen.begun = true
		default:
			seen.idle, seen.ready, seen.firstUnlisted = seen.idle+1, seen.ready+1, min(seen.firstUnlisted, index)
			r.agenda.later.add(request.ID)
		}
	}
	return seen, r.mark(request.ID, a, finished)
}

// lookAtTask returns the mark that an issued task should have now.
func (r *round) lookAtTask(request *lease.Request, a *array, index int) (sweep.Mark, error) {
	mark := a.At(index)
	lineage := mark.Lineage(request, a.spec.Number(index))
	if a.attempts[index] == "" {
		a.attempts[index] = lineage.ID()
	}
	id := a.attempts[index]
	if r.tx.Unfinished(id) || r.jobs[id] != nil {
		delete(a.unseen, index)
		return mark, nil
	}
	record, err := r.tx.Job(id)
	if errors.Is(err, store.ErrDamaged) {
		record, err = nil, nil
	}
	if err != nil {
		return mark, err
	}
	if record == nil {
		if a.unseen[index].IsZero() || r.lab.Unheard {
			a.unseen[index] = r.now
		}
		if r.now.Sub(a.unseen[index]) >= life.LongestUnseen {
			mark.Stage = sweep.Lost
		}
		return mark, nil
	}
	delete(a.unseen, index)
	record.Hold.Lineage = cmp.Or(record.Hold.Lineage, lineage)
	attempts, err := r.following(r.tx.View, *record)
	switch latest := last(attempts); {
	case err != nil:
		return mark, err
	// Another job has the same id.
	case record.Hold.Lineage.Name != lineage.Name, record.Spec.Task == nil && record.State == lease.Succeeded:
		mark.Stage = sweep.Lost
	case latest.State.Finished():
		mark = sweep.Finished(*latest)
	case latest.State != lease.Queued:
		a.attempts[index] = latest.Hold.ID
	default:
		r.arrayOf[latest.Hold.ID] = request.ID
	}
	return mark, nil
}

type marking struct {
	index int
	mark  sweep.Mark
}

// mark changes the ledger in memory only once the disk has it.
func (m *Manager) mark(id lease.HoldID, a *array, markings []marking) error {
	if len(markings) == 0 {
		return nil
	}
	var patches []spool.Patch
	for _, each := range markings {
		patches = append(patches, spool.Patch{At: int64(each.index * sweep.MarkSize), Data: each.mark.Bytes()})
	}
	if err := m.spool.PatchLedger(id, patches); err != nil {
		m.jobs[id].array = nil // some may have been written
		return err
	}
	for _, each := range markings {
		a.Set(each.index, each.mark)
		delete(a.attempts, each.index)
		delete(a.unseen, each.index)
	}
	return nil
}
