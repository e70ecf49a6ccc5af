package coordinator

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// watch follows one holder. It reads /proc outside the daemon's turn, because
// a read there can hang on a process that is stuck in the GPU driver.
type watch struct {
	examining sync.Mutex
	subject   *holder.Watch
	latest    atomic.Pointer[holder.Finding]
	examined  chan struct{}
	cancel    context.CancelFunc
	// inner are the runs that are nested in the hold, and dealt is the card that the next one gets first. The daemon's turn guards both.
	inner map[lease.HoldID]innerRun
	dealt int
}

func (d *daemon) newWatch(h lease.Hold) *holder.Watch {
	return holder.NewWatch(h, d.folders.LifelinesOf(h.ID), d.config.IgnoredLeftovers)
}

// examine judges the holder now. Death is final: the lifeline that proved it may be removed.
func (w *watch) examine() holder.Finding {
	w.examining.Lock()
	defer w.examining.Unlock()
	last := w.latest.Load()
	if last != nil && (last.Verdict == lease.Dead || last.Untethered) {
		return *last
	}
	finding := w.subject.Examine()
	w.latest.Store(&finding)
	if last == nil {
		close(w.examined)
	}
	return finding
}

// untethered reports whether a timed reservation's deadline is to be brought forward. A nil watch is of another box's hold.
func (w *watch) untethered() bool {
	return w != nil && w.latest.Load() != nil && w.latest.Load().Untethered
}

// track keeps one watch for each holder on this box, also a forced one that may still live.
func (d *daemon) track() {
	start := func(h lease.Hold) {
		if h.Box == d.id && d.watches[h.ID] == nil && !h.StandIn {
			ctx, cancel := context.WithCancel(d.life)
			d.watches[h.ID] = &watch{subject: d.newWatch(h), examined: make(chan struct{}), cancel: cancel, inner: map[lease.HoldID]innerRun{}}
			go d.follow(ctx, h, d.watches[h.ID], d.state.Vouches[h.ID])
		}
	}
	for _, h := range d.state.Claims {
		start(h)
	}
	for _, force := range d.state.Forced {
		start(force.Hold)
	}
	for id, w := range d.watches {
		_, held := d.state.Claims[id]
		if _, forced := d.state.Forced[id]; !held && !forced {
			w.cancel()
			delete(d.watches, id)
		}
	}
}

// follow examines a holder whenever its oldest process exits, and otherwise now and then.
func (d *daemon) follow(ctx context.Context, h lease.Hold, w *watch, known lease.Judgement) {
	const quickly, slowly = 5 * time.Millisecond, time.Second
	for changed := time.Now(); ctx.Err() == nil; {
		finding := w.examine()
		if finding.Judgement != known || finding.Untethered {
			known, changed = finding.Judgement, time.Now()
			d.update(func() {})
		}
		if finding.Verdict == lease.Dead || finding.Untethered || h.Timed() && h.Tether.IsZero() {
			return
		}
		pause := slowly
		// No event comes when a lifeline is unlocked, or when an adopted process starts a child.
		if finding.Verdict == lease.Alive && len(finding.Living) == 0 {
			pause = min(slowly/2, quickly+time.Since(changed)/10)
		} else if h.Adopts() {
			pause = slowly / 4
		}
		waiting, cancel := context.WithTimeout(ctx, pause)
		if len(finding.Living) == 0 {
			<-waiting.Done()
		} else if holder.AwaitExit(waiting, finding.Living[0]) && holder.Judge(finding.Living[0]).Verdict != lease.Dead {
			time.Sleep(slowly / 20) // a zombie that /proc hides would otherwise spin this loop
		}
		cancel()
	}
}

// awaitFindings gives each watch a moment for its first look, so that a restart shows no live hold as undecidable.
func (d *daemon) awaitFindings() {
	ctx, cancel := context.WithTimeout(d.life, time.Second)
	defer cancel()
	for _, w := range d.watches {
		select {
		case <-w.examined:
		case <-ctx.Done():
		}
	}
}

func deathOf(h lease.Hold, finding holder.Finding) lease.Ending {
	e := lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.ProvedDead, Judgement: finding.Judgement}
	if record := finding.Record; !record.Ended.IsZero() {
		e.How, e.ExitCode = lease.Released, record.ExitCode
		// The run may have ended while no coordinator ran.
		if record.Ended.After(h.Granted) && record.Ended.Before(e.At) {
			e.At = record.Ended.UTC()
		}
	}
	return e
}
