package jobs

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// round builds one transaction.
type round struct {
	*Manager
	tx     *state.Tx
	change *store.Change
	lab    life.Lab
	now    time.Time
	// acted are the jobs that the change has writes for, and resumed the tasks whose requests their arrays have written.
	acted, resumed []lease.HoldID
	// dependencies are read once, because many jobs may wait for one. Those that this very change finishes are here too.
	dependencies map[lease.HoldID]life.Dependency
}

func (m *Manager) newRound(tx *state.Tx, c *store.Change) *round {
	lab := life.Lab{Self: tx.Self, Knows: tx.Knows, Unheard: tx.Unheard() != nil}
	return &round{Manager: m, tx: tx, change: c, now: time.Now(), lab: lab, dependencies: map[lease.HoldID]life.Dependency{}}
}

// Reconcile brings the store up to what the spool knows, as far as one transaction has room.
func (m *Manager) Reconcile(tx *state.Tx) (wrote bool, err error) {
	m.gather(tx)
	a, r := &m.agenda, m.newRound(tx, tx.Begin())
	for !a.urgent.empty() && r.roomy() {
		r.attend(a.urgent.take(), r.examine)
	}
	for !a.backlog.empty() && a.budget > 0 && r.roomy() {
		if acted := r.attend(a.backlog.take(), r.examine); acted {
			a.budget--
		}
	}
	return r.commit()
}

func (r *round) roomy() bool {
	return r.change.Roomy() && r.tx.Outage == nil && (r.agenda.singly == 0 || len(r.acted) == 0)
}

// attend has act deal with one job, and sets that aside if it fails. It reports whether the change has grown.
func (r *round) attend(id lease.HoldID, act func(lease.HoldID) error) (acted bool) {
	if slices.Contains(r.acted, id) {
		return false
	}
	if r.tx.Resting(id) || slices.Contains(r.resumed, id) {
		r.agenda.later.add(id)
		return false
	}
	size := r.change.Size()
	if err := act(id); err != nil {
		r.agenda.later.add(id)
		if r.tx.Outage == nil {
			r.tx.SetAside(id, err)
		}
	}
	if r.change.Size() == size {
		return false
	}
	r.acted = append(r.acted, id)
	return true
}

func (r *round) commit() (wrote bool, err error) {
	if len(r.acted) == 0 {
		return false, nil
	}
	// Whatever comes of it, they have their next steps to take.
	r.agenda.urgent.add(r.acted...)
	r.agenda.singly = max(0, r.agenda.singly-1)
	err = r.tx.Commit(r.change)
	switch {
	case !errors.Is(err, store.ErrRefused):
		return true, err
	case len(r.acted) > 1:
		r.agenda.singly = len(r.acted)
	default:
		r.tx.SetAside(r.acted[0], err)
	}
	return true, nil
}

func (r *round) examine(id lease.HoldID) error {
	j, request := r.jobs[id], r.tx.Index.Request(id)
	h, held := r.tx.Claims[id]
	if force, forced := r.tx.Forced[id]; forced && !held {
		h, held = force.Hold, true
	}
	switch {
	case j == nil:
		return r.withoutEntry(request)
	case request != nil:
		return r.queued(request, j)
	case !held:
		return r.unlisted(id, j)
	case h.Box == r.tx.Self:
		return r.running(h, j)
	case j.Phase < life.Started:
		r.forget(id)
	}
	return nil
}

func (r *round) withoutEntry(request *lease.Request) error {
	switch {
	case request == nil || request.Kind != lease.JobKind || request.Box != r.tx.Self || !slices.Contains(request.Queues(), r.tx.Self):
		return nil
	case r.retracted[request.ID]:
		r.change.Drop(request.ID)
		r.change.DropJob(request.ID)
		return nil
	default:
		return r.dequeue(*request, lease.Lost, missingFiles(r.tx.View))
	}
}

func (r *round) queued(request *lease.Request, j *job) error {
	r.agenda.expect(request.Expires)
	if j.unread != nil && (request.Expires.IsZero() || r.now.Before(request.Expires)) {
		return r.reread(request.ID, j)
	}
	r.noteAdvance(request, j)
	if j.Unconfirmed && request.Box == r.tx.Self {
		j.Unconfirmed = r.amendEntry(request.ID, func(e *spool.Entry) { e.Unconfirmed = false }) != nil
	}
	others, err := r.othersOf(request)
	if err != nil {
		return err
	}
	if j.Unconfirmed || !request.Begin.IsZero() {
		r.agenda.later.add(request.ID)
	}
	var step life.Step
	j.Job, step = life.Queued(j.Job, request, others, r.lab, r.now)
	switch {
	case step.Action != life.Stay:
		return r.carryOut(request, step)
	case j.edits > request.Edits.Count:
		return r.publishEdit(*request, j)
	case request.Array != nil:
		return r.tend(*request, j)
	}
	return nil
}

// reread is for a job whose files could not be read when the coordinator started.
func (r *round) reread(id lease.HoldID, j *job) error {
	j.unread = r.read(id)
	return j.unread
}

func (r *round) unlisted(id lease.HoldID, j *job) error {
	// Whatever fails below, a job that may run keeps its cards.
	if h := j.Attempt.Hold; h != nil && j.Phase == life.Started {
		r.unclaimed[id] = *h
	}
	files, unread := r.filesOf(id, j)
	running := unread == nil && life.MayRun(j.Job, files) && r.tx.Host.Examiner(files.Entry.Hold)().Verdict != lease.Dead
	if running {
		r.unclaimed[id] = files.Entry.Hold
	} else if unread == nil {
		delete(r.unclaimed, id)
	}
	record, err := r.tx.Job(id)
	switch {
	case running:
	case err != nil:
		return err
	case unread != nil:
		return r.withoutFiles(id, j, record, unread)
	case j.unread != nil:
		return r.reread(id, j)
	}
	var step life.Step
	j.Job, step = life.Unlisted(j.Job, files, record, running, r.lab, r.now)
	if step.Action == life.Stay {
		r.agenda.later.add(id)
	}
	if step.Action == life.Submit && j.lineage.Name != "" {
		return r.submitOffspring(*step.Record)
	}
	return r.carryOut(&files.Entry.Hold.Request, step)
}

func (r *round) filesOf(id lease.HoldID, j *job) (files life.Files, err error) {
	entry, err := r.spool.Entry(id)
	if err != nil {
		return files, err
	}
	files.Entry = entry.Job
	h := &files.Entry.Hold
	*h = *cmp.Or(j.Attempt.Hold, h)
	h.Box, h.Lineage = r.tx.Self, j.lineage
	if j.unnoted != nil {
		h.Request = advanced(h.Request, j.unnoted)
	}
	r.tx.Rebind(h.Cards)
	files.Result, err = r.spool.Result(id)
	return files, err
}

// withoutFiles is for an unlisted job whose files cannot be read. record is the store's, or nil.
func (r *round) withoutFiles(id lease.HoldID, j *job, record *lease.Job, cause error) error {
	finished := record != nil && record.State.Finished()
	switch {
	case finished && (record.Again || !spool.Damaged(cause)):
		return r.archive(r.tx, *record)
	// A person has cancelled it, and its processes are gone.
	case !spool.Damaged(cause) && record != nil && j.Phase == life.Over && j.Attempt.Hold != nil && j.Attempt.Hold.Cancel.Name != "":
		record.Hold = *j.Attempt.Hold
		r.change.FinishJob(record.Finish(lease.Cancelled, life.WhyCancelled(record.Hold), r.now))
	case !spool.Damaged(cause):
		return cause
	case record != nil && !finished && record.Hold.Box == r.tx.Self:
		r.box.Log.Error("cannot read a job's entry", "error", cause)
		r.change.FinishJob(record.Finish(lease.Lost, missingFiles(r.tx.View), r.now))
	default:
		r.forget(id)
	}
	return nil
}

func (r *round) carryOut(request *lease.Request, step life.Step) error {
	switch c, id := r.change, request.ID; step.Action {
	case life.Stay:
	case life.Submit:
		c.Submit(*step.Record)
	case life.Enqueue:
		c.Enqueue(step.Record.Hold.Request)
	case life.Amend:
		c.AmendRequest(step.Record.Hold.Request)
	case life.Bind:
		return r.bind(*request)
	case life.Drop:
		c.Drop(id)
	case life.Dequeue:
		return r.finishUnstarted(*request, step)
	case life.Restore:
		r.box.Log.Warn("found a running job that the store lacked", "job", id, "cards", lease.CardIDs(step.Record.Hold.Cards))
		c.Restore(step.Record.Hold)
	case life.Finish:
		c.FinishJob(*step.Record)
	case life.Archive:
		return r.archive(r.tx, *step.Record)
	case life.GiveUp:
		r.box.Log.Error("the store has another job with this id, so this one is given up", "job", id, "program", request.Program)
		r.forget(id)
	case life.Forget:
		r.forget(id)
	}
	return nil
}

func (m *Manager) amendEntry(id lease.HoldID, amend func(*spool.Entry)) error {
	entry, err := m.spool.Entry(id)
	if err != nil {
		return err
	}
	amend(&entry)
	return m.spool.Update(entry)
}

func (r *round) bind(request lease.Request) error {
	entry, err := r.spool.Entry(request.ID)
	if spool.Damaged(err) {
		return r.dequeue(request, lease.Lost, missingFiles(r.tx.View))
	}
	if err != nil {
		return err
	}
	record, err := r.tx.Job(request.ID)
	if err != nil {
		return err
	}
	// The same key was submitted on two boxes at once, and the other was first.
	if record != nil && record.Fingerprint != entry.Job.Fingerprint {
		r.forget(request.ID)
		return nil
	}
	request.Box, request.Among, request.User = r.tx.Self, nil, entry.Job.Hold.User
	entry.Job.Hold.Request, r.jobs[request.ID].filed = request, false
	r.change.AmendRequest(request)
	r.change.PutJob(entry.Job)
	return nil
}

// dequeue finishes a job that has not started. The box that has its entry then finds that, and removes it.
func (r *round) dequeue(request lease.Request, as lease.JobState, reason string) error {
	return r.finishUnstarted(request, life.Step{State: as, Reason: reason})
}

func (r *round) finishUnstarted(request lease.Request, step life.Step) error {
	record, err := r.tx.Job(request.ID)
	if errors.Is(err, store.ErrDamaged) {
		record, err = new(r.standIn(r.tx.View, request.ID)), nil
	}
	if err != nil {
		return err
	}
	r.change.Drop(request.ID)
	if record != nil && !record.State.Finished() {
		record.Hold, record.CancelledFor = lease.Hold{Request: request}, step.For
		*record = record.Finish(step.State, step.Reason, r.now)
		r.change.FinishJob(*record)
		// So a chain of jobs ends in a few transactions, and not in one for each.
		r.dependencies[request.ID] = life.Dependency{Record: record}
		r.dragAlong(r.tx.View, request.ID)
	}
	return nil
}
