package jobs

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// Expire cancels the jobs whose wait has run out, as far as one transaction has room. It goes by a plan that has nothing more to grant.
func (m *Manager) Expire(tx *state.Tx) (wrote bool, err error) {
	a := &m.agenda
	if a.nextExpiry.IsZero() || time.Now().Before(a.nextExpiry) {
		return false, nil
	}
	r, reasons := m.newRound(tx, tx.Begin()), tx.Glancer()
	expire := func(id lease.HoldID) error { return r.expire(tx.Index.Request(id), reasons) }
	for _, request := range r.expired() {
		if a.budget <= 0 || !r.roomy() {
			break
		}
		if acted := r.attend(request.ID, expire); acted {
			a.budget--
		}
	}
	return r.commit()
}

// expired lists them in order, and notes when to look again.
func (r *round) expired() (requests []*lease.Request) {
	r.agenda.nextExpiry = time.Time{}
	for class := range r.tx.Index.Classes() {
		if class[0].Expires.IsZero() || class[0].Box != r.tx.Self {
			continue
		}
		for _, request := range class {
			r.agenda.expect(request.Expires)
			if !r.now.Before(request.Expires) && r.jobs[request.ID] != nil {
				requests = append(requests, request)
			}
		}
	}
	slices.SortFunc(requests, (*lease.Request).Compare)
	return requests
}

func (r *round) expire(request *lease.Request, reasons state.Explainer) error {
	// The reason is taken a moment before the job would be too late anyway, which would then be all that it said.
	patient := r.now.Sub(request.Expires) < r.lateStart(r.tx.View)-time.Second/2
	if patient && len(request.Among) > 1 {
		return nil
	}
	plan, wait := reasons.Locate(request)
	reason, cause := Explain(r.tx.View, plan, wait)
	if patient && (cause == lease.Probing || cause == lease.Due) {
		return nil
	}
	return r.carryOut(request, life.Expired(reason))
}
