package coordinator

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// errExcused means that the job at the front of a plan cannot start, and the next plan will know.
var errExcused = errors.New("the job cannot start")

// spawnKeeper gives a job's grant its holder. The keeper waits until startJob, and exits if it is dismissed or this process ends.
func (d *daemon) spawnKeeper(h *lease.Hold) (err error) {
	j := d.jobs[h.ID]
	// Whatever the store says, the result on disk has the last word.
	if j.started, err = d.spool.Started(h.ID); err != nil {
		d.cannotStart(j, err)
	}
	if j.started || err != nil {
		return errExcused
	}
	if j.keeper = d.understudy.take(j); j.keeper == nil {
		if j.keeper, err = d.newKeeper(h.ID); err != nil {
			d.cannotStart(j, err)
			return errExcused
		}
	}
	h.Holder = j.keeper.Process
	return nil
}

func (d *daemon) newKeeper(id lease.HoldID) (*launch.Keeper, error) {
	entry, err := d.spool.Entry(id)
	if err := cmp.Or(err, d.spool.CheckRoom()); err != nil {
		return nil, err
	}
	files, err := d.spool.Files(id)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	if entry.Witnessed && entry.Attributes != nil {
		entry.Attributes.MakeRoom()
	}
	return launch.Spawn(d.options.Keeper, d.folders.Run.Lifelines(), id, entry.Account, files)
}

// brief is the longest that a job can take and still spend much of its time on its keeper's start.
const brief = time.Second

// understudy is a keeper that is started ahead of its grant, and only in a run of brief jobs.
type understudy struct {
	job    *job
	keeper *launch.Keeper
	// until is when that run counts as over.
	until time.Time
}

// take returns the keeper if it is this job's. Any other is dismissed.
func (u *understudy) take(j *job) *launch.Keeper {
	keeper := u.keeper
	if u.keeper = nil; keeper != nil && (u.job != j || holder.Judge(keeper.Process).Verdict != lease.Alive) {
		keeper.Dismiss()
		return nil
	}
	return keeper
}

func (d *daemon) tendUnderstudy() {
	u := &d.understudy
	if time.Now().After(u.until) || !d.current() || d.life.Err() != nil {
		u.take(nil)
		return
	}
	next := slices.IndexFunc(d.plan.Waits, func(w lease.Wait) bool { return w.Cause == lease.Taken })
	if u.keeper != nil || next < 0 {
		return
	}
	if r := &d.plan.Waits[next].Request; d.jobs[r.ID] != nil && !d.jobs[r.ID].started && !r.Unbound() {
		// If this fails, so will the start itself, which says why.
		u.keeper, _ = d.newKeeper(r.ID)
		u.job = d.jobs[r.ID]
	}
}
