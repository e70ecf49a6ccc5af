package coordinator

import (
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// waiter is the connected client of a queued request.
type waiter struct {
	id   lease.HoldID
	kind lease.Kind
	// target is the box whose cards it wants.
	target  lease.BoxID
	arrived time.Time
	// expires is zero for a wait without limit.
	expires time.Time
	// requeuing is the time of a grant that this box has tried to take back.
	requeuing time.Time
	// outcome gets the last update, and progress holds the newest of the others.
	outcome  chan protocol.Update
	progress chan protocol.Waiting

	stopped, told bool
	// returning says that its request was granted, and perhaps told, before this connection. Work may have started under it.
	returning bool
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

// answer sends a waiter, if there is one, its last update.
func (d *daemon) answer(id lease.HoldID, last protocol.Update) {
	if w := d.waiters[id]; w != nil {
		delete(d.waiters, id)
		w.outcome <- last
	}
}

// refuse tells a waiter why it gets nothing. The next pass takes its request out of the queue.
func (d *daemon) refuse(id lease.HoldID, cause error) {
	if w := d.waiters[id]; w == nil || !w.returning {
		d.abandon(id, leftEarly)
	}
	d.answer(id, protocol.Update{Failure: failure(cause)})
}

// standing is a waiter with its place in a plan.
type standing struct {
	*waiter
	plan *lease.Plan
	wait *lease.Wait
}

// standings yields this box's waiters, whichever box's queue they are in.
func (d *daemon) standings(yield func(standing) bool) {
	if len(d.waiters) == 0 {
		return
	}
	for _, plan := range append([]lease.Plan{d.plan}, d.abroad...) {
		for i := range plan.Waits {
			if w := d.waiters[plan.Waits[i].Request.ID]; w != nil && !yield(standing{w, &plan, &plan.Waits[i]}) {
				return
			}
		}
	}
}

// answerWaiters refuses those who cannot wait any longer, and tells newcomers where they stand.
func (d *daemon) answerWaiters() {
	if d.outage != nil {
		d.answerInOutage()
		return
	}
	waiting := len(d.waiters)
	for s := range d.standings {
		if cause := d.refusal(s); cause != nil {
			d.refuse(s.id, cause)
		} else if !s.told {
			d.report(s)
		}
	}
	for id := range d.waiters {
		if d.current() && !d.live(id) {
			d.refuse(id, protocol.Errorf(protocol.Failed, "request %s was taken out of the queue from another box, or the box that it asked for has left the lab", id))
		}
	}
	if len(d.waiters) < waiting {
		d.settle()
	}
}

func (d *daemon) answerInOutage() {
	cause := protocol.AsError(d.outage.err, protocol.Unavailable)
	for id, w := range d.waiters {
		switch {
		case !d.outage.confirmed && (!w.expired() || time.Since(w.arrived) < outagePatience):
		// A box that is leaving its lab can look removed for a moment, so those who wait already keep their places.
		case w.expired() || cause.Code == protocol.NotAllowed && (!d.leaving.Load() || w.arrived.After(d.outage.began)):
			d.refuse(id, cause)
		default:
			w.tell(protocol.Waiting{Reason: cause.Message, Remedies: cause.Remedies}, "outage")
		}
	}
}

func (w *waiter) expired() bool {
	return !w.expires.IsZero() && !time.Now().Before(w.expires) && !w.stopped
}

func (d *daemon) refusal(s standing) error {
	// How long another box may take to act on what it has been told, beyond its probe.
	const otherBoxPatience = 3 * time.Second
	switch cause, remote := s.wait.Cause, s.target != d.id; {
	case cause == lease.Impossible:
		return impossible(s.plan.Explain(*s.wait).Reason)
	case !s.expired():
		return nil
	case d.trouble != nil:
		return protocol.Errorf(protocol.Failed, "%w", d.trouble)
	case remote && (cause == lease.Due || cause == lease.Probing):
		box, patience := d.state.Boxes[s.target], otherBoxPatience
		if hasProbes(box) {
			patience += d.probeTime(s.target)
		}
		if time.Since(s.expires) < patience {
			return nil
		}
		return protocol.Errorf(protocol.Unavailable, "%s has not answered, and only it can grant its cards", box.Name).With("to see which boxes answer:  dibs lab members")
	// Even one who will not wait for a card waits for the probe that says whether it is free.
	case cause == lease.Probing:
		return nil
	}
	e := s.plan.Explain(*s.wait)
	if s.expires.After(s.arrived) {
		e.Reason = "the wait ran out: " + e.Reason
	}
	return protocol.Errorf(protocol.Busy, "%s", e.Reason).With(e.Remedies...).With(d.waitRemedy(s.waiter))
}

func (d *daemon) waitRemedy(w *waiter) string {
	flags := "--wait 2h"
	if w.target != d.id {
		flags += " --box " + d.state.Boxes[w.target].Name
	}
	if w.kind == lease.Reservation {
		return "wait for it:  dibs reserve " + flags + " ..."
	}
	return "wait for it:  dibs run " + flags + " -- ..."
}

// announce tells waiters what has changed. It runs on ticks, so a long queue does not slow a hand-off.
func (d *daemon) announce() {
	if d.outage == nil {
		for s := range d.standings {
			d.report(s)
		}
	}
}

func (d *daemon) report(s standing) {
	// Most probes, and most other boxes, answer in a moment, and then there was no wait to speak of.
	brief := s.wait.Cause == lease.Probing || s.wait.Cause == lease.Due || s.target == d.id && !d.cards.probed
	if s.stopped || brief && (s.told || time.Since(s.arrived) < lease.ProbeLife) {
		return
	}
	e := d.explain(s.plan, s.wait)
	s.tell(protocol.Waiting{Position: s.wait.Position, Reason: e.Reason, Remedies: e.Remedies, Start: s.plan.Start(*s.wait)}, e.Gist)
}

// tell passes on what is new, in place of anything that the client has not read yet.
func (w *waiter) tell(news protocol.Waiting, gist string) {
	if w.told && w.position == news.Position && w.gist == gist {
		return
	}
	w.told, w.position, w.gist = true, news.Position, gist
	select {
	case <-w.progress:
	default:
	}
	w.progress <- news
}

func (d *daemon) explain(plan *lease.Plan, wait *lease.Wait) lease.Explanation {
	if d.trouble != nil {
		return lease.Explanation{Reason: d.trouble.Error(), Gist: d.trouble.Error(), Remedies: []string{"to see what is wrong:  dibs doctor"}}
	}
	return plan.Explain(*wait)
}
