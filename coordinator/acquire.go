package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// acquire queues a request and streams its progress. The open connection is the waiter's presence.
func (d *daemon) acquire(ctx context.Context, who peer.Peer, a *protocol.Acquire, send func(protocol.Message)) error {
	w := newWaiter(a.ID, a.Wait)
	request, err := draft(who, a)
	if err == nil {
		err = d.place(ctx, &request, a.Want)
	}
	if err != nil {
		return err
	}
	var lineage []lease.Process
	if d.mayEnclose(ctx) {
		lineage = holder.Lineage(who.PID)
	}
	if err := d.inTurn(ctx, func() error { return d.join(w, request, lineage) }); err != nil {
		return err
	}

	// relay must not queue for a turn: a grant would lie unsent meanwhile, with the journal saying that it was told.
	if a.Wait != nil {
		defer time.AfterFunc(time.Until(w.expires), func() { d.update(func() {}) }).Stop()
	}
	return d.relay(ctx, w, send)
}

// relay passes a waiter's news on to its client, until the last.
func (d *daemon) relay(ctx context.Context, w *waiter, send func(protocol.Message)) error {
	for {
		select {
		case last := <-w.outcome:
			if last.Error != nil {
				return last.Error
			}
			send(&last)
			return nil
		case waiting := <-w.progress:
			send(&protocol.Update{Waiting: &waiting})
		case <-ctx.Done():
			// A coordinator that stops still says what it has decided.
			if d.life.Err() != nil && len(w.outcome) > 0 {
				continue
			}
			// When it is the coordinator that goes, this does nothing, and the request keeps its place.
			d.update(func() { d.leave(w) })
			return context.Cause(ctx)
		}
	}
}

// mayEnclose is false if this box has no holder for a request to be nested in, which saves a walk through /proc.
func (d *daemon) mayEnclose(ctx context.Context) bool {
	none := false
	_ = d.inTurn(ctx, func() error { // if it fails, so does the next turn
		none = d.current() && len(d.ownHolds()) == 0
		return nil
	})
	return !none
}

// join connects a waiter to its request, which is new unless the client is resuming after a restart.
// During an outage the request waits in the journal.
func (d *daemon) join(w *waiter, r lease.Request, lineage []lease.Process) error {
	known, resuming := d.state.Requests[r.ID]
	if h, held := d.state.Claims[r.ID]; held {
		known, resuming, w.returning = h.Request, true, !d.untold(h)
	}
	_, forced := d.state.Forced[r.ID]
	switch {
	case known.Kind == lease.JobKind, d.jobs[r.ID] != nil:
		return protocol.Errorf(protocol.InvalidRequest, "%s is the id of a job", r.ID)
	case resuming && (known.Box != d.id || known.User.ID != r.User.ID):
		return protocol.Errorf(protocol.NotAllowed, "request %s is another user's", r.ID)
	case forced:
		return protocol.Errorf(protocol.Failed, "%s", endingNews(d.state.Forced[r.ID]))
	case resuming:
		r = known
	default:
		if grant, err := d.nest(&r, lineage); err != nil || grant != nil {
			w.outcome <- protocol.Update{Grant: grant}
			return err
		}
		if err := d.enqueue(r); err != nil {
			return err
		}
	}
	d.answer(r.ID, protocol.Update{Failure: failure(protocol.Errorf(protocol.Failed, "another connection has taken over request %s", r.ID))})
	d.waiters[r.ID], w.target, w.kind = w, r.Granter(), r.Kind
	delete(d.absentees, r.ID)
	delete(d.abandoned, r.ID)
	d.settle()
	ring(d.stirred)
	return nil
}

func (d *daemon) checkQueueLimit() error {
	if len(d.state.Requests) < d.config.QueueLimit {
		return nil
	}
	return protocol.Errorf(protocol.QueueFull, "the queue is full: %d requests wait, which is the limit", len(d.state.Requests)).
		With("try again later, or raise queue.limit in the config, then:  dibs stop")
}

func (d *daemon) enqueue(r lease.Request) error {
	if err := d.checkQueueLimit(); err != nil {
		return err
	}
	if r.Adopts() {
		r.Since = time.Now().UTC() // an earlier probe did not look for the process
	}
	// A client that resumes during an outage may be known only to the journal, which has its place.
	if _, resuming := d.journaled[r.ID]; !resuming || d.outage == nil {
		if err := d.record(lease.Hold{Request: r}); err != nil {
			return err
		}
	}
	err := d.write(func(c *store.Change) {
		if !d.live(r.ID) && !d.admit(c, r) {
			c.Enqueue(r)
			c.Attend(r.ID)
		}
	})
	if d.outage != nil {
		return nil
	}
	return err
}

// admit grants a request that finds its cards free and nobody ahead of it, which saves a disk write. The next pass tells its waiter.
func (d *daemon) admit(c *store.Change, r lease.Request) bool {
	// Whatever has happened since the last pass may have to be dealt with first.
	if r.Remote() || len(d.state.Queue(d.id)) > 0 || !d.current() || d.rested != d.state.Revision {
		return false
	}
	d.readLocks()
	d.accrue(nil)
	plan := lease.Schedule(d.snapshotOf([]lease.Waiter{{Request: r, Presence: lease.Present}}, nil), time.Now())
	if len(plan.Grants) == 0 || len(plan.Expired) > 0 || holder.Stopped(r.Waiter) {
		return false
	}
	h := plan.Grants[0]
	c.Admit(h, d.firstVouch(h))
	d.foreshadowLines(c, nil, &h)
	if d.policy.Limited() {
		c.Ration(h.ID)
	}
	return true
}

// deliver tells a waiter of its grant, once legacy lanes and a coordinator with another store would find the hold too.
func (d *daemon) deliver(h lease.Hold) {
	err := d.secure(h, nil)
	// The other box could not see that the waiter has just been stopped.
	w := d.waiters[h.ID]
	if h.Remote() && holder.Stopped(h.Waiter) {
		w.stopped, err = true, compat.ErrChanged
	}
	// A write that takes the grant back may still be on its way.
	if w.requeuing.Equal(h.Granted) {
		err = compat.ErrChanged
	}
	switch {
	case errors.Is(err, compat.ErrChanged) && (w.returning || !d.untold(h) && !h.Remote()):
		// An earlier coordinator may have told the client, so the hold stays.
		d.answer(h.ID, protocol.Update{Failure: failure(protocol.Errorf(protocol.Unavailable, "%s is granted, but cannot start yet: %w", h.ID, err))})
		return
	case errors.Is(err, compat.ErrChanged):
		d.log.Info("taking a grant back", "hold", h.ID, "lane", h.Lane, "waiter_stopped", w.stopped)
		w.requeuing = h.Granted
		err = d.write(func(c *store.Change) {
			if _, held := d.state.Claims[h.ID]; held {
				c.Requeue(h)
			}
		})
		if err == nil {
			return
		}
	case err == nil:
		err = d.record(h)
	}
	if err != nil && d.outage != nil {
		return
	}
	if err != nil {
		d.answer(h.ID, protocol.Update{Failure: failure(explainDisk(err))})
		if !w.returning {
			d.abandon(h.ID, "its grant could not be recorded: "+err.Error())
		}
		return
	}
	d.answer(h.ID, protocol.Update{Grant: d.grantOf(h)})
	runtime.Gosched() // the reply goes out before the log and the tidying up
	d.logGrant(h)
}

func (d *daemon) logGrant(h lease.Hold) {
	if h.DespiteBusy {
		d.log.Warn("granted despite busy", "hold", h.ID, "lane", h.Lane, "user", h.User.Name, "cards", lease.CardIDs(h.Cards))
	} else {
		d.log.Info("granted", "hold", h.ID, "kind", h.Kind, "lane", h.Lane, "user", h.User.Name, "cards", lease.CardIDs(h.Cards))
	}
}

// grantOf gives each user the box's notice once. Status always has it.
func (d *daemon) grantOf(h lease.Hold) *protocol.Grant {
	grant := &protocol.Grant{Hold: h.ID, Cards: h.Cards, Deadline: h.Deadline, Memory: h.Portion, Remote: h.Remote()}
	if d.noticed[h.User.ID] != d.cards.notice && !h.Remote() {
		grant.Notice, d.noticed[h.User.ID] = d.cards.notice, d.cards.notice
	}
	if h.Memory > 0 && h.Portion == 0 && h.Parent == "" {
		grant.Notice = fmt.Sprintf("the size of %s is unknown, or its memory is another slice's too, so it cannot be shared, and is granted whole", lease.CardIDs(h.Cards))
		slots := d.cards.slots
		if h.Remote() {
			slots = d.slotsOf(d.state.Boxes[h.Granter()], false, time.Time{})
		}
		if slices.ContainsFunc(slots, func(s lease.Slot) bool { return h.Covers(s.Card) && s.Reading.Shareable() }) {
			grant.Notice = fmt.Sprintf("%s is about all of a card, so this is granted whole: %s", h.Memory, lease.CardIDs(h.Cards))
		}
	}
	if h.BesideWork {
		grant.Notice = besideWork(h)
	}
	grant.Notice = cmp.Or(d.enterHold(h), grant.Notice)
	return grant
}

func besideWork(h lease.Hold) string {
	return fmt.Sprintf("no other card that it may use was free, so this %s was put beside work by hand on %s, in reservation %s of lane %s; to wait for a card of its own another time, give it another --lane and any card",
		h.Kind, lease.CardIDs(h.Cards), h.Parent, h.Lane)
}

// leave takes back the request of a client that hung up. A grant that was answered stays, even unsent: the client may have heard of it on a new connection.
func (d *daemon) leave(w *waiter) {
	if d.waiters[w.id] == w {
		delete(d.waiters, w.id)
		if !w.returning {
			d.abandon(w.id, leftEarly)
		}
	}
}

const leftEarly = "its client left before it heard of the grant"

// abandonment says why nothing can have started under a request.
type abandonment struct {
	reason string
	at     time.Time
}

// abandon has the next pass drop a request or, if it has been granted meanwhile, give the hold back.
func (d *daemon) abandon(id lease.HoldID, reason string) {
	d.abandoned[id] = abandonment{reason: reason, at: time.Now()}
	delete(d.absentees, id)
}
