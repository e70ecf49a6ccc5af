package engine

import (
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// Run runs a pass whenever it is woken, and at each tick, until ctx ends. No grant waits for a tick.
func (e *Engine) Run(ctx context.Context) {
	var ticked time.Time
	var pause time.Duration
	var ticking bool
	decide := func(tx *state.Tx) {
		ticking = time.Since(ticked) >= pause
		if ticking {
			e.beforeTick(tx)
		}
		e.pass(tx)
	}
	tidy := func(tx *state.Tx) {
		if ticking {
			e.afterTick(tx)
			ticked = time.Now()
		}
		pause = e.pause(tx.View)
	}
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		select {
		case <-e.box.Woken():
		case <-timer.C:
		case <-ctx.Done():
		}
		if err := e.box.Pass(ctx, decide, tidy); err != nil {
			ticked, pause = time.Now(), time.Second
		}
		timer.Reset(pause - time.Since(ticked))
	}
}

// pause is the time between ticks.
func (e *Engine) pause(v *state.View) time.Duration {
	switch {
	case e.Holds.Waiting(v), e.Cards.Unloading(v), e.Locks.Watching(v) && len(e.occupants) > 0, impatient(v):
		return 200 * time.Millisecond
	case e.Holds.Evicting(v), v.Plan != nil && slices.ContainsFunc(v.Plan.Waits, func(w lease.Wait) bool { return w.Cause == lease.Preempting }):
		return 200 * time.Millisecond
	default:
		return min(time.Second, e.box.Config.LeaseTTL/4)
	}
}

// impatient is false if only jobs are queued here, and they may well wait all night.
func impatient(v *state.View) bool {
	here := func(r *lease.Request) bool { return slices.Contains(r.Queues(), v.Self) }
	for class := range v.Index.Classes() {
		if !class[0].Expires.IsZero() && here(class[0]) {
			return true
		}
	}
	return slices.ContainsFunc(v.Index.Waiters(), here)
}

// beforeTick looks for the changes that cause no event.
func (e *Engine) beforeTick(tx *state.Tx) {
	tx.ForgetAsides()
	e.Jobs.Tick(tx)
	if e.member.User != "" {
		e.member = e.marks.OtherMember()
	}
	e.Cards.Recheck(tx)
	e.Holds.AskForReview()
}

// afterTick does what no grant should wait for.
func (e *Engine) afterTick(tx *state.Tx) {
	e.Holds.Tick(tx)
	e.Cards.Tick(tx, len(e.occupants) > 0)
	// A cleaner of /tmp deletes old files.
	if time.Since(e.renewed) > time.Hour {
		e.renewed = time.Now()
		e.Holds.RenewJournal(tx)
		e.Jobs.RenewMark(tx)
		e.renewMarks()
	}
	if tx.Current() {
		e.Alarms.RaiseAlarms(tx.View)
		_ = tx.Write(tx.TrimNotices) // the next tick tries again
		tx.Remember()
		e.tidyAfterBusySpell(tx)
	}
	_ = tx.CheckIntact() // it stops the coordinator
}

func (e *Engine) tidyAfterBusySpell(tx *state.Tx) {
	if tx.LastWrite.IsZero() || time.Since(tx.LastWrite) <= 3*time.Second {
		return
	}
	tx.LastWrite = time.Time{}
	e.box.Host.SweepLifelines(tx.Unfinished)
	e.renewMarks()
	e.box.Host.FreeMemory()
}

func (e *Engine) renewMarks() {
	e.marks.MarkMember(e.box.Link().Shared())
	e.marks.MarkStore()
}
