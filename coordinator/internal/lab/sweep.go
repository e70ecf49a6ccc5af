package lab

import (
	"context"
	"errors"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// departure says how a box's records leave the lab's store.
type departure struct {
	box lease.BoxID
	// check may stop the sweep before any of its transactions.
	check  func(*store.State) error
	unhold func(*store.Change, lease.Held)
	// unjob deals with the record of one of its unfinished jobs.
	unjob func(*store.Change, lease.Job)
}

// sweep removes all that involves a box. The box's own record goes last.
func (d departure) sweep(ctx context.Context, conn *Conn) error {
	s, err := store.Open(ctx, conn.Client, store.Options{Timeout: conn.Options.Timeout})
	if err != nil {
		return err
	}
	defer s.Close()
	for done := false; !done; {
		state, err := s.Sync(ctx)
		if err == nil {
			err = d.check(state)
		}
		c := s.Begin()
		if err == nil {
			err = d.clear(c, state, func(id lease.HoldID) (*lease.Job, error) { return s.Job(ctx, id) })
		}
		if err != nil {
			return err
		}
		if done = c.Size() == 0; done {
			c.DropBox(d.box)
		}
		if err := c.Commit(ctx); errors.Is(err, store.ErrConflict) {
			done = false
		} else if err != nil {
			return err
		}
	}
	return nil
}

// clear takes the requests first, so that none of them is granted behind it.
func (d departure) clear(c *store.Change, state *store.State, read func(lease.HoldID) (*lease.Job, error)) (err error) {
	take := func(h lease.Hold) bool {
		if err != nil || !involves(h.Request, d.box) || !c.Roomy() {
			return false
		}
		if h.Kind == lease.JobKind {
			var j *lease.Job
			if j, err = read(h.ID); j != nil && !j.State.Finished() {
				j.Hold = h
				d.unjob(c, *j)
			}
		}
		return true
	}
	for id, r := range state.Requests {
		if take(lease.Hold{Request: r}) {
			c.Drop(id)
		}
	}
	for _, h := range holdsOf(state, d.box) {
		if take(h.Hold) {
			d.unhold(c, h)
		}
	}
	for id, force := range state.Forced {
		if take(force.Hold) {
			c.Bury(id)
		}
	}
	for _, lock := range state.Locks[d.box] {
		if c.Roomy() {
			c.DropLock(lock)
		}
	}
	return err
}

func queuedJobsOf(state *store.State, box lease.BoxID) (count int) {
	for _, r := range state.Requests {
		count += order(r.Kind == lease.JobKind && r.Box == box)
	}
	return count
}
