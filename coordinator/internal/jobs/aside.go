package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// A job that is set aside may have no record in the store, or none that can be read. It can be seen and cancelled all the same.

// SetAside lists this box's jobs that are set aside, and have neither a request nor a claim.
func (m *Manager) SetAside(v *state.View) []lease.HoldID {
	return slices.DeleteFunc(v.Asides(), func(id lease.HoldID) bool { return m.jobs[id] == nil || v.Unfinished(id) })
}

// MayHaveRun is for such a job.
func (m *Manager) MayHaveRun(_ *state.View, id lease.HoldID) bool {
	result, err := m.spool.Result(id)
	return result.Started || err != nil
}

// Record returns a job's record, or a stand-in for it. It is nil if there is no such job.
func (m *Manager) Record(v *state.View, id lease.HoldID) (*lease.Job, error) {
	record, err := v.Job(id)
	damaged := errors.Is(err, store.ErrDamaged) && (m.jobs[id] != nil || v.Unfinished(id))
	if damaged || record == nil && err == nil && m.jobs[id] != nil && v.Aside(id) != nil {
		return new(m.standIn(v, id)), nil
	}
	return record, err
}

// standIn has only what is sure to fit into the store. Without an entry, a request or a claim, it is nobody's job but an administrator's.
func (m *Manager) standIn(v *state.View, id lease.HoldID) lease.Job {
	const longest = 200
	entry, _ := m.spool.Entry(id) // one that cannot be read adds nothing
	known := cmp.Or(v.Index.Request(id), &entry.Job.Hold.Request)
	if h, held := v.Claims[id]; held {
		known = &h.Request
	}
	job := lease.Job{Fingerprint: entry.Job.Fingerprint, Origin: v.Name, Hold: lease.Hold{Request: lease.Request{
		ID: id, Kind: lease.JobKind, Box: cmp.Or(known.Box, v.Self), User: cmp.Or(known.User, lease.User{Name: "unknown"}), Since: known.Since, Order: known.Order,
		Lane: fmt.Sprintf("%.*s", longest, known.Lane), Program: fmt.Sprintf("%.*s", longest, known.Program),
	}}}
	job.Hold.Lineage = known.Lineage
	job.Spec = lease.JobSpec{Version: protocol.Version, Key: fmt.Sprintf("%.*s", protocol.LongestKey, entry.Job.Spec.Key)}
	return job
}

// cancelAside gives a job that has neither a request nor a claim its last record.
func (r *round) cancelAside(id lease.HoldID, by lease.Actor) {
	reason := fmt.Sprintf("%s; %v", life.CancelledBy(by), r.tx.Aside(id))
	r.change.FinishJob(r.standIn(r.tx.View, id).Finish(lease.Cancelled, reason, r.now))
}

// Unclaimed lists this box's jobs that may run, and that the store has no claim for. They keep their cards.
// Either another box's claim has taken the id, as a join can bring about, or the job is set aside.
func (m *Manager) Unclaimed(v *state.View) (holders []lease.Held) {
	for id, other := range v.Claims {
		if j := m.jobs[id]; other.Box != v.Self && j != nil && j.Phase >= life.Started {
			h := *cmp.Or(j.Attempt.Hold, &lease.Hold{Request: other.Request, Cards: v.EveryCard()})
			judgement := lease.Undecidable.Because("a job on another box has the same id, and this one is judged when that has ended")
			holders = append(holders, lease.Held{Hold: h, Judgement: judgement})
		}
	}
	for id, h := range m.unclaimed {
		if !v.Unfinished(id) {
			holders = append(holders, lease.Held{Hold: h, Judgement: lease.Undecidable.Because("it may still run, and the store has no claim for it")})
		}
	}
	return holders
}
