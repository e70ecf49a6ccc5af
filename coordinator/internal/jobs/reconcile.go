package jobs

import (
	"cmp"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// round is one call of Reconcile.
type round struct {
	*Manager
	tx     *state.Tx
	change *store.Change
	lab    life.Lab
	now    time.Time
	// dependencies are read once, because many jobs may wait for one.
	dependencies map[lease.HoldID]life.Dependency
}

func (m *Manager) newRound(tx *state.Tx, c *store.Change) *round {
	return &round{Manager: m, tx: tx, change: c, now: time.Now(), lab: life.Lab{Self: tx.Self, Knows: tx.Knows, Unheard: tx.Unheard() != nil}}
}

// Reconcile adds the writes that bring the store up to what the spool knows, as far as one transaction has room.
func (m *Manager) Reconcile(tx *state.Tx, c *store.Change) error {
	m.rounds++
	r := m.newRound(tx, c)
	// Most jobs are in this box's queue, which is far quicker to walk than to search.
	for _, request := range tx.Queue(tx.Self) {
		if !c.Roomy() {
			return nil
		}
		if err := r.inQueue(request); err != nil {
			return err
		}
	}
	var others []lease.HoldID
	for id, j := range m.jobs {
		if j.round != m.rounds {
			others = append(others, id)
		}
	}
	slices.Sort(others)
	for _, id := range others {
		if !c.Roomy() {
			return nil
		}
		if err := r.elsewhere(id, m.jobs[id]); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) inQueue(request *lease.Request) error {
	switch j := r.jobs[request.ID]; {
	case j != nil:
		j.round = r.rounds
		return r.queued(request, j)
	case request.Kind != lease.JobKind || request.Box != r.tx.Self:
		return nil
	case r.retracted[request.ID]:
		r.change.Drop(request.ID)
		r.change.DropJob(request.ID)
		return nil
	default:
		return r.dequeue(*request, lease.Lost, missingFiles(r.tx.View))
	}
}

func (r *round) elsewhere(id lease.HoldID, j *job) error {
	if request, queued := r.tx.Requests[id]; queued {
		return r.queued(&request, j)
	}
	h, held := r.tx.Claims[id]
	if force, forced := r.tx.Forced[id]; forced && !held {
		h, held = force.Hold, true
	}
	switch {
	case !held:
		return r.unlisted(id, j)
	case h.Box == r.tx.Self:
		return r.running(h, j)
	case j.Phase < life.Started:
		r.forget(id)
	}
	return nil
}

func (r *round) queued(request *lease.Request, j *job) error {
	if j.Unconfirmed && request.Box == r.tx.Self {
		// If this fails, the next pass tries again.
		j.Unconfirmed = r.amendEntry(request.ID, func(e *spool.Entry) { e.Unconfirmed = false }) != nil
	}
	after, err := r.dependency(request.After)
	if err != nil {
		return err
	}
	var step life.Step
	j.Job, step = life.Queued(j.Job, request, after, r.lab, r.now)
	return r.carryOut(request, step)
}

func (r *round) dependency(id lease.HoldID) (d life.Dependency, err error) {
	if id == "" || r.tx.Unfinished(id) {
		return life.Dependency{Unfinished: id != ""}, nil
	}
	d, read := r.dependencies[id]
	if read {
		return d, nil
	}
	if r.dependencies == nil {
		r.dependencies = map[lease.HoldID]life.Dependency{}
	}
	d.Record, err = r.tx.Job(id)
	r.dependencies[id] = d
	return d, err
}

func (r *round) unlisted(id lease.HoldID, j *job) error {
	record, err := r.tx.Job(id)
	if err != nil {
		return err
	}
	entry, err := r.spool.Entry(id)
	if spool.Damaged(err) {
		r.box.Log.Error("cannot read a job's entry", "error", err)
		if record != nil && !record.State.Finished() && record.Hold.Box == r.tx.Self {
			r.change.FinishJob(record.Finish(lease.Lost, missingFiles(r.tx.View), r.now))
		} else {
			r.forget(id)
		}
		return nil
	}
	if err != nil {
		return err
	}
	result, err := r.spool.Result(id)
	if err != nil {
		return err
	}
	files := life.Files{Entry: entry.Job, Result: result}
	h := &files.Entry.Hold
	*h = *cmp.Or(j.Attempt.Hold, h)
	h.Box = r.tx.Self
	r.tx.Rebind(h.Cards)
	running := life.MayRun(j.Job, files) && r.box.Host.Examiner(*h)().Verdict != lease.Dead
	var step life.Step
	j.Job, step = life.Unlisted(j.Job, files, record, running, r.lab, r.now)
	return r.carryOut(&h.Request, step)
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
	case life.Unblock:
		// This is only for another store, which may never hear of the success that the job waited for.
		_ = r.amendEntry(id, func(e *spool.Entry) { e.Job.Hold.After = "" })
		c.AmendRequest(step.Record.Hold.Request)
	case life.Bind:
		return r.bind(*request)
	case life.Drop:
		c.Drop(id)
	case life.Dequeue:
		return r.dequeue(*request, step.State, step.Reason)
	case life.Restore:
		r.box.Log.Warn("found a running job that the store lacked", "job", id, "cards", lease.CardIDs(step.Record.Hold.Cards))
		c.Restore(step.Record.Hold)
	case life.Finish:
		c.FinishJob(*step.Record)
	case life.Archive:
		r.archive(r.tx, *step.Record)
	case life.GiveUp:
		r.box.Log.Error("the store has another job with this id, so this one is given up", "job", id, "program", request.Program)
		r.forget(id)
	case life.Forget:
		r.forget(id)
	}
	return nil
}

func (r *round) amendEntry(id lease.HoldID, amend func(*spool.Entry)) error {
	entry, err := r.spool.Entry(id)
	if err != nil {
		return err
	}
	amend(&entry)
	return r.spool.Update(entry)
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
	record, err := r.tx.Job(request.ID)
	if err != nil {
		return err
	}
	r.change.Drop(request.ID)
	if record != nil && !record.State.Finished() {
		record.Hold = lease.Hold{Request: request}
		r.change.FinishJob(record.Finish(as, reason, r.now))
	}
	return nil
}

// Expire adds the cancelling of the jobs whose wait has run out. It goes by a plan that has nothing more to grant.
func (m *Manager) Expire(tx *state.Tx, c *store.Change) error {
	r := m.newRound(tx, c)
	var expired []lease.HoldID
	for id, j := range m.jobs {
		if !j.expires.IsZero() && !r.now.Before(j.expires) && tx.Requests[id].Box == tx.Self {
			expired = append(expired, id)
		}
	}
	slices.Sort(expired)
	reasons := m.Explainer(tx.View)
	for _, id := range expired {
		request := tx.Requests[id]
		reason, cause := reasons.Explain(&request)
		undecided := cause == lease.Probing || cause == lease.Due || len(request.Among) > 1
		// The reason is taken a moment before the job would be too late anyway, which would then be all that it said.
		if !c.Roomy() || undecided && r.now.Sub(request.Expires) < m.lateStart(tx.View)-time.Second/2 {
			continue
		}
		if err := r.carryOut(&request, life.Expired(reason)); err != nil {
			return err
		}
	}
	return nil
}
