package coordinator

import (
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// waiter is the connected client of a queued request.
type waiter struct {
	id      lease.HoldID
	arrived time.Time
	// expires is zero for a wait without limit.
	expires time.Time
	// outcome gets the last update, and progress holds the newest of the others.
	outcome  chan protocol.Update
	progress chan protocol.Waiting

	stopped, answered bool
	// position and gist are what the client was last told.
	position int
	gist     string
}

func newWaiter(id lease.HoldID, wait *time.Duration) *waiter {
	w := &waiter{id: id, arrived: time.Now(), outcome: make(chan protocol.Update, 1), progress: make(chan protocol.Waiting, 1)}
	if wait != nil {
		w.expires = w.arrived.Add(*wait)
	}
	return w
}

func (d *daemon) presence(id lease.HoldID) lease.Presence {
	switch w := d.waiters[id]; {
	case w == nil:
		return d.absentees[id]
	case w.stopped:
		return lease.Stopped
	default:
		return lease.Present
	}
}

// answer sends a waiter, if there is one, its last update.
func (d *daemon) answer(id lease.HoldID, last protocol.Update) {
	if w := d.waiters[id]; w != nil {
		delete(d.waiters, id)
		w.answered = true
		w.outcome <- last
	}
}

// refuse takes a request out of the queue, and tells its waiter why.
func (d *daemon) refuse(id lease.HoldID, cause error) error {
	err := d.drop(id)
	d.answer(id, protocol.Update{Failure: failure(cause)})
	return err
}

// answerWaiters refuses those who cannot wait any longer, and tells newcomers where they stand.
func (d *daemon) answerWaiters() {
	refused := false
	for _, wait := range d.plan.Waits {
		w := d.waiters[wait.Request.ID]
		if w == nil {
			continue
		}
		if cause := d.refusal(w, wait); cause != nil {
			_ = d.refuse(w.id, cause) // one that stays is absent, and reviewQueue drops it
			refused = true
		} else if w.position == 0 {
			d.report(w, wait)
		}
	}
	if refused {
		d.settle()
	}
}

func (d *daemon) refusal(w *waiter, wait lease.Wait) error {
	if wait.Cause == lease.Impossible {
		return impossible(d.plan.Explain(wait).Reason)
	}
	if w.expires.IsZero() || time.Now().Before(w.expires) || w.stopped {
		return nil
	}
	if d.trouble != nil {
		return protocol.Errorf(protocol.Failed, "%w", d.trouble)
	}
	// Even one who will not wait for a card waits for the probe that says whether it is free.
	if wait.Cause == lease.Probing {
		return nil
	}
	e := d.plan.Explain(wait)
	if w.expires.After(w.arrived) {
		e.Reason = "the wait ran out: " + e.Reason
	}
	return protocol.Errorf(protocol.Busy, "%s", e.Reason).With(e.Remedies...).With(waitRemedy(wait.Request.Kind))
}

func waitRemedy(kind lease.Kind) string {
	if kind == lease.Reservation {
		return "wait for it:  dibs reserve --wait 2h ..."
	}
	return "wait for it:  dibs run --wait 2h -- ..."
}

// announce tells waiters what has changed. It runs on ticks, so a long queue does not slow a hand-off.
func (d *daemon) announce() {
	for _, wait := range d.plan.Waits {
		if w := d.waiters[wait.Request.ID]; w != nil {
			d.report(w, wait)
		}
	}
}

func (d *daemon) report(w *waiter, wait lease.Wait) {
	// Most probes answer in a moment, and then there was no wait to speak of.
	if w.stopped || wait.Cause == lease.Probing && (w.position > 0 || time.Since(w.arrived) < lease.ProbeLife) {
		return
	}
	e := d.explain(wait)
	if w.position == wait.Position && w.gist == e.Gist {
		return
	}
	w.position, w.gist = wait.Position, e.Gist
	select {
	case <-w.progress:
	default:
	}
	w.progress <- protocol.Waiting{Position: wait.Position, Reason: e.Reason, Remedies: e.Remedies}
}

func (d *daemon) explain(wait lease.Wait) lease.Explanation {
	if d.trouble != nil {
		return lease.Explanation{Reason: d.trouble.Error(), Gist: d.trouble.Error(), Remedies: []string{"to see what is wrong:  dibs doctor"}}
	}
	return d.plan.Explain(wait)
}

const (
	// Only the front of the queue is checked for Ctrl-Z on every tick. Any waiter is checked before its grant.
	frontOfQueue = 100
	// longestAbsence is for a waiter that neither comes back after a restart nor can be proved dead.
	longestAbsence = 10 * time.Minute
)

// reviewQueue notices the changes to waiters that cause no event.
func (d *daemon) reviewQueue() {
	for _, wait := range d.plan.Waits {
		r, w := wait.Request, d.waiters[wait.Request.ID]
		if w == nil || wait.Position > frontOfQueue && !w.stopped {
			continue
		}
		w.stopped = holder.Stopped(r.Waiter)
		if r.Adopts() && holder.Judge(r.Holder).Verdict == lease.Dead {
			_ = d.refuse(r.ID, protocol.Errorf(protocol.Failed, "pid %d exited before a card was free", r.Holder.PID))
		}
	}

	var gone []lease.HoldID
	uptime := time.Since(d.started)
	for id, r := range d.state.Requests {
		switch {
		case d.waiters[id] != nil:
		case holder.Stopped(r.Waiter):
			d.absentees[id] = lease.Stopped
		case holder.Judge(r.Waiter).Verdict == lease.Dead, uptime > longestAbsence && d.absentees[id] == lease.Absent:
			gone = append(gone, id)
		case uptime < max(d.config.LeaseTTL, 3*time.Second):
			d.absentees[id] = lease.Returning
		default:
			d.absentees[id] = lease.Absent
		}
	}
	for _, id := range gone {
		d.log.Info("dropped a request whose waiter is gone", "request", id, "error", d.drop(id))
	}
}
