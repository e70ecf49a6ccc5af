package coordinator

import (
	"context"
	"errors"
	"runtime"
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
	lineage := holder.Lineage(who.PID)
	if err := d.inTurn(ctx, func() error { return d.join(w, request, lineage) }); err != nil {
		return err
	}

	var expiry <-chan time.Time
	if a.Wait != nil {
		expiry = time.After(time.Until(w.expires))
	}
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
		case <-expiry:
			d.update(func() {})
		case <-ctx.Done():
			// When it is the coordinator that goes, this does nothing, and the request keeps its place.
			d.update(func() { d.leave(w) })
			return context.Cause(ctx)
		}
	}
}

// join connects a waiter to its request, which is new unless the client is resuming after a restart.
func (d *daemon) join(w *waiter, r lease.Request, lineage []lease.Process) error {
	queued, resuming := d.state.Requests[r.ID]
	h, held := d.state.Claims[r.ID]
	_, forced := d.state.Forced[r.ID]
	switch {
	case held && h.User.ID != r.User.ID, resuming && queued.User.ID != r.User.ID:
		return protocol.Errorf(protocol.NotAllowed, "request %s is another user's", r.ID)
	case forced:
		return protocol.Errorf(protocol.Failed, "%s", endingNews(d.state.Forced[r.ID]))
	case held:
		// The last coordinator may have gone before its final look at the legacy locks.
		if err := d.secure(h); err != nil {
			return protocol.Errorf(protocol.Unavailable, "%s is granted, but cannot start yet: %w", h.ID, err)
		}
		if err := d.record(h); err != nil {
			return err
		}
		w.outcome <- protocol.Update{Grant: d.grantOf(h)}
		return nil
	case !resuming:
		if grant, err := d.nest(&r, lineage); err != nil || grant != nil {
			w.outcome <- protocol.Update{Grant: grant}
			return err
		}
		if err := d.enqueue(r); err != nil {
			return err
		}
	}
	d.answer(r.ID, protocol.Update{Failure: failure(protocol.Errorf(protocol.Failed, "another connection has taken over request %s", r.ID))})
	d.waiters[r.ID] = w
	delete(d.absentees, r.ID)
	d.settle()
	ring(d.stirred)
	return nil
}

func (d *daemon) enqueue(r lease.Request) error {
	if len(d.state.Requests) >= d.config.QueueLimit {
		return protocol.Errorf(protocol.QueueFull, "the queue is full: %d requests wait, which is the limit", len(d.state.Requests)).
			With("try again later, or raise queue.limit in the config, then:  dibs stop")
	}
	if r.Adopts() {
		r.Since = time.Now().UTC() // an earlier probe did not look for the process
	}
	if err := d.record(lease.Hold{Request: r}); err != nil {
		return err
	}
	return d.write(func(c *store.Change) {
		c.Enqueue(r)
		c.Attend(r.ID)
	})
}

// deliver tells a waiter of its grant, once legacy lanes and a coordinator with another store would find the hold too.
func (d *daemon) deliver(h lease.Hold) {
	err := d.secure(h)
	if errors.Is(err, compat.ErrChanged) {
		if err = d.write(func(c *store.Change) { c.Requeue(h) }); err == nil {
			return
		}
	} else if err == nil {
		err = d.record(h)
	}
	if err != nil {
		d.answer(h.ID, protocol.Update{Failure: failure(explainDisk(err))})
		d.giveBack(h, "its grant could not be recorded: "+err.Error())
		return
	}
	d.answer(h.ID, protocol.Update{Grant: d.grantOf(h)})
	runtime.Gosched() // the reply goes out before the log and the tidying up
	if h.DespiteBusy {
		d.log.Warn("granted despite busy", "hold", h.ID, "lane", h.Lane, "user", h.User.Name, "cards", lease.CardIDs(h.Cards))
	} else {
		d.log.Info("granted", "hold", h.ID, "kind", h.Kind, "lane", h.Lane, "user", h.User.Name, "cards", lease.CardIDs(h.Cards))
	}
}

// grantOf gives each user the box's notice once. Status always has it.
func (d *daemon) grantOf(h lease.Hold) *protocol.Grant {
	grant := &protocol.Grant{Hold: h.ID, Cards: h.Cards, Deadline: h.Deadline}
	if d.noticed[h.User.ID] != d.cards.notice {
		grant.Notice, d.noticed[h.User.ID] = d.cards.notice, d.cards.notice
	}
	return grant
}

// leave takes back the request of a client that hung up, and also a grant that it never heard of.
func (d *daemon) leave(w *waiter) {
	if d.waiters[w.id] == w {
		delete(d.waiters, w.id)
		_ = d.drop(w.id) // one that stays is absent, and reviewQueue drops it
		return
	}
	if h, held := d.state.Claims[w.id]; held && w.answered && len(w.outcome) > 0 && (<-w.outcome).Grant != nil {
		d.giveBack(h, "its client left before it heard of the grant")
	}
}

// giveBack ends a hold whose client was never told of it, so that nothing can have started under it.
func (d *daemon) giveBack(h lease.Hold, reason string) {
	if _, err := d.advance(&lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Released, Judgement: lease.Dead.Because("%s", reason)}); err != nil {
		d.log.Error("cannot give back a hold", "hold", h.ID, "error", err)
	}
}

func (d *daemon) drop(id lease.HoldID) error {
	if _, queued := d.state.Requests[id]; !queued {
		return nil
	}
	if err := d.unrecord(id); err != nil {
		return err
	}
	delete(d.absentees, id)
	return d.write(func(c *store.Change) { c.Drop(id) })
}
