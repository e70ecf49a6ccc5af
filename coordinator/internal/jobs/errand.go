package jobs

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Errand is what only the box that has a job's files can do. The box that asks has checked the user.
type Errand struct {
	protocol.Envelope
	ID    lease.HoldID `json:"id"`
	By    lease.User   `json:"by"`
	Admin bool         `json:"admin,omitempty"`
	// Lane and Reason are as in lease.Actor.
	Lane   string `json:"lane,omitempty"`
	Reason string `json:"reason,omitempty"`
	// With a Change it is an update, with Cancel the cancel of a task that is not queued yet, and otherwise a retry.
	Change *protocol.JobChange `json:"change,omitempty"`
	Cancel bool                `json:"cancel,omitempty"`
	// Task is the number of the one that is meant, where ID is an array's.
	Task *int `json:"task,omitempty"`
}

func (e *Errand) actor() lease.Actor {
	return lease.Actor{User: e.By.Name, Lane: e.Lane, Reason: e.Reason}
}

// Done is the reply.
type Done struct {
	protocol.Envelope
	Changed bool     `json:"changed"`
	Notices []string `json:"notices,omitempty"`
}

// RunErrand returns once the store shows the outcome.
func (m *Manager) RunErrand(ctx context.Context, _ lease.BoxID, e *Errand) (*Done, error) {
	done := &Done{}
	if !e.ID.Valid() {
		return done, protocol.Errorf(protocol.InvalidRequest, "that names no job")
	}
	return done, m.box.Steadily(ctx, func() error {
		// A job that has just finished is archived by then.
		if err := m.box.Observe(ctx, (*state.View).Lost); err != nil {
			return err
		}
		if e.Change != nil {
			return m.update(ctx, e, done)
		}
		act := m.retry
		if e.Cancel {
			act = m.cancelPending
		}
		return m.box.Apply(ctx, func(tx *state.Tx) error {
			changed, err := act(tx, e)
			done.Changed = done.Changed || changed
			return err
		}, func(*state.Tx) error { return nil })
	})
}

// sendErrand has the box of a job, or of a task's array, do something for the caller.
func (m *Manager) sendErrand(ctx context.Context, who peer.Peer, job lease.Job, e Errand) (*Done, error) {
	e.ID, e.By, e.Admin = job.Hold.ID, who.User, who.Admin
	e.Lane, e.Reason = who.Caller.Lane, who.Caller.Reason
	if array, number, isTask := cutTask(string(job.Hold.JobName())); isTask && e.Change == nil {
		err := m.box.Read(ctx, func(v *state.View) (err error) {
			job, err = m.Find(v, who, array)
			return err
		})
		if err != nil {
			return nil, err
		}
		e.ID, e.Task = job.Hold.ID, &number
	}
	done, err := ask(ctx, m, job.Hold.Box, RouteErrand, m.RunErrand, &e, &Done{})
	if err == nil {
		err = m.box.CatchUp(ctx)
	}
	return done, err
}
