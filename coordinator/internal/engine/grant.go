package engine

import (
	"errors"
	"runtime"

	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// addGrant adds the plan's first grant to a change, if it can be made now. ending is what the change ends, or nil.
func (e *Engine) addGrant(tx *state.Tx, c *store.Change, plan *queue.Plan, ending *lease.Ending) (*lease.Hold, error) {
	if len(plan.Grants) == 0 || !tx.Current() {
		return nil, nil
	}
	h := &plan.Grants[0]
	ready, err := e.prepare(tx, h, ending)
	if err != nil && !errors.Is(err, state.ErrOutdated) && !errors.Is(err, store.ErrConflict) && tx.Outage == nil {
		tx.SetAside(h.ID, err)
		return nil, state.ErrOutdated
	}
	if !ready {
		return nil, err
	}
	_, queued := tx.Requests[h.ID]
	switch {
	case h.Remote():
		c.Grant(*h, lease.Alive.Because("just granted"))
	case queued:
		c.Grant(*h, e.Holds.FirstVouch(tx.View, *h))
	default:
		c.Admit(*h, e.Holds.FirstVouch(tx.View, *h))
	}
	if !h.Remote() {
		e.Locks.Foreshadow(tx, c, ending, h)
	}
	if h.Booked() {
		e.Bookings.Redeem(tx, c, *h)
	}
	if e.box.Policy.Limited() {
		c.Ration(h.ID)
	}
	return h, nil
}

func (e *Engine) prepare(tx *state.Tx, h *lease.Hold, ending *lease.Ending) (ready bool, err error) {
	if !h.Remote() {
		return e.kindOf(&h.Request).Prepare(tx, h)
	}
	// The journal makes the grant even if the write is lost. It cannot ride with an ending that might then not hold.
	if ending != nil && (ending.Judgement.Verdict != lease.Dead || ending.How == lease.Expired) {
		return false, nil
	}
	// Another box tells its waiter as soon as the grant commits, so what start does here has to come first.
	planned := tx.Revision
	if err := e.Locks.Secure(tx, *h, ending); err != nil {
		return false, err
	}
	if !tx.Current() || tx.Revision != planned {
		return false, state.ErrOutdated
	}
	err = e.Holds.Record(tx, *h)
	return err == nil, err
}

// commit commits a change, and starts the grant that is in it, if there is one.
func (e *Engine) commit(tx *state.Tx, c *store.Change, grant *lease.Hold) error {
	err := tx.Commit(c)
	switch {
	case grant == nil:
	case grant.Remote() && err == nil:
		e.logGrant(*grant)
	// After an outage the entry stays, and makes the grant whether or not this write did.
	case grant.Remote() && tx.Outage == nil && (errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrRefused)):
		_ = e.Holds.Unrecord(tx, grant.ID) // the next tick tries again
	case grant.Remote():
	case err != nil:
		e.kindOf(&grant.Request).Dismiss(tx, *grant)
	default:
		e.start(tx, *grant, nil)
	}
	return err
}

// start lets a holder go ahead, once legacy lanes and a coordinator with another store would find its hold too.
// obstacle is one that is known already, or nil.
func (e *Engine) start(tx *state.Tx, h lease.Hold, obstacle error) {
	if obstacle == nil {
		obstacle = e.Locks.Secure(tx, h, nil)
	}
	if obstacle == nil {
		obstacle = e.Holds.Record(tx, h)
	}
	kind := e.kindOf(&h.Request)
	if obstacle == nil {
		kind.Start(tx, h)
		runtime.Gosched() // the reply or the order goes out before the log and the tidying up
		e.logGrant(h)
		return
	}
	if takeBack := kind.Fail(tx, h, obstacle); !takeBack {
		return
	}
	err := tx.Write(func(c *store.Change) {
		if _, held := tx.Claims[h.ID]; held {
			e.takeBack(c, h)
		}
	})
	if err != nil {
		kind.Fail(tx, h, err)
	}
}

// takeBack gives a request its old place. It is only for a grant that nobody can have heard of.
func (e *Engine) takeBack(c *store.Change, h lease.Hold) {
	e.box.Log.Info("taking a grant back", "hold", h.ID, "kind", h.Kind, "lane", h.Lane)
	c.Requeue(h)
}

func (e *Engine) logGrant(h lease.Hold) {
	if h.DespiteBusy {
		e.box.Log.Warn("granted despite busy", "hold", h.ID, "lane", h.Lane, "user", h.User.Name, "cards", lease.CardIDs(h.Cards))
	} else {
		e.box.Log.Info("granted", "hold", h.ID, "kind", h.Kind, "lane", h.Lane, "user", h.User.Name, "cards", lease.CardIDs(h.Cards))
	}
}
