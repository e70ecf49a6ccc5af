package jobs

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// brief is the longest that a job can take and still spend much of its time on its keeper's start.
const brief = time.Second

// spare is a keeper that is started ahead of its grant, and only in a run of brief jobs.
type spare struct {
	job    *job
	keeper Keeper
	// until is when that run counts as over.
	until time.Time
}

func (s *spare) dismiss() {
	if s.keeper != nil {
		s.keeper.Dismiss()
		s.keeper = nil
	}
}

// takeSpare returns the spare keeper if it is this job's. Any other is dismissed.
func (m *Manager) takeSpare(v *state.View, j *job) Keeper {
	keeper := m.spare.keeper
	if keeper == nil || m.spare.job != j || v.Host.Judge(keeper.Process()).Verdict != lease.Alive {
		m.spare.dismiss()
		return nil
	}
	m.spare.keeper = nil
	return keeper
}

func (m *Manager) tendSpare(tx *state.Tx) {
	if time.Now().After(m.spare.until) || !tx.Current() || m.Stalled(tx.View) != "" || m.box.Life.Err() != nil {
		m.spare.dismiss()
		return
	}
	next := slices.IndexFunc(tx.Plan.Waits, func(w lease.Wait) bool { return w.Cause == lease.Taken })
	if m.spare.keeper != nil || next < 0 {
		return
	}
	r := &tx.Plan.Waits[next].Request
	j := m.jobs[r.ID]
	if j == nil || j.Phase != life.Waiting || r.Unbound() {
		return
	}
	// If this fails, so will the start itself, which says why.
	if entry, err := m.spool.Entry(r.ID); err == nil {
		m.spare.job = j
		m.spare.keeper, _ = m.spawn(entry)
	}
}
