package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// A job for another box waits in the spool of the box that it was submitted on. The box that is to run it takes it from there:
// at once if no other could, and otherwise when it has the cards. The first box gives it to one box only, and notes that before it does.

// Name says which job a box wants to take.
type Name struct {
	protocol.Envelope
	ID lease.HoldID `json:"id"`
}

// Parcel is a job on its way to the box that runs it.
type Parcel struct {
	protocol.Envelope
	Job         lease.Job          `json:"job"`
	Umask       int                `json:"umask"`
	Manner      protocol.Manner    `json:"manner"`
	Environment [][]byte           `json:"environment"`
	Attributes  *holder.Attributes `json:"attributes,omitempty"`
	Script      []byte             `json:"script,omitempty"`
}

// HandOver gives a job to a box, which may be this one. That box may ask again, and no other.
func (m *Manager) HandOver(ctx context.Context, to lease.BoxID, n *Name) (*Parcel, error) {
	p := &Parcel{}
	return p, m.box.Do(ctx, func(tx *state.Tx) error {
		j := m.jobs[n.ID]
		if j == nil {
			return protocol.Errorf(protocol.JobNotFound, "%s", missingFiles(tx.View))
		}
		entry, err := m.spool.Entry(n.ID)
		free := j.Phase == life.Untaken || j.Phase == life.Given && j.TakenBy == to
		switch {
		case err != nil:
			return unreadJob(err)
		case !free || !slices.Contains(entry.Job.Hold.Among, to) || j.Excuse != "":
			return protocol.Errorf(protocol.Busy, "another box has taken it")
		case to == tx.Self:
			entry.Here = true
		default:
			entry.TakenBy = to
			*p = Parcel{Job: entry.Job, Umask: entry.Umask, Manner: entry.Manner, Attributes: entry.Attributes, Script: entry.Script}
			if p.Environment, err = m.spool.Environment(n.ID); err != nil {
				return unreadJob(err)
			}
		}
		if err := m.spool.Update(entry); err != nil {
			return fmt.Errorf("%s cannot note who takes it: %w", tx.Name, err)
		}
		j.Phase, j.TakenBy = life.PhaseOf(entry.Here, entry.TakenBy, false), entry.TakenBy
		m.touch(n.ID)
		m.box.Wake()
		return nil
	})
}

func unreadJob(err error) error {
	if spool.Damaged(err) {
		return protocol.Errorf(protocol.JobNotFound, "%w", err)
	}
	return protocol.Errorf(protocol.Busy, "%w", err)
}

// takes are the jobs that this box is fetching, and why it could not fetch others.
type takes struct {
	underWay map[lease.HoldID]bool
	ofJobs   map[lease.HoldID]setback
	ofBoxes  map[lease.BoxID]setback
}

func newTakes() takes {
	return takes{underWay: map[lease.HoldID]bool{}, ofJobs: map[lease.HoldID]setback{}, ofBoxes: map[lease.BoxID]setback{}}
}

func (t takes) setback(r *lease.Request) setback {
	if s := t.ofBoxes[r.Box]; s.lasts() {
		return s
	}
	return t.ofJobs[r.ID]
}

// takeJobs starts to fetch the jobs that are due here. The plan keeps their cards meanwhile.
func (m *Manager) takeJobs(tx *state.Tx) {
	const mostAtOnce = 8
	if !tx.Current() || m.stalls[everybody].lasts() || m.box.Life.Err() != nil {
		return
	}
	maps.DeleteFunc(m.takes.ofJobs, func(_ lease.HoldID, s setback) bool { return !s.lasts() })
	for i := range tx.Plan.Waits {
		r := &tx.Plan.Waits[i].Request
		switch {
		case !r.Unbound(), len(r.Among) > 1 && tx.Plan.Waits[i].Cause != lease.Due:
		case len(m.takes.underWay) == mostAtOnce, m.takes.underWay[r.ID], m.takes.setback(r).lasts():
		case r.Box != tx.Self && (m.jobs[r.ID] != nil || tx.Silence(r.Box, "") != ""):
		default:
			m.take(tx, *r)
		}
	}
}

func (m *Manager) take(tx *state.Tx, r lease.Request) {
	m.takes.underWay[r.ID] = true
	self, s := tx.Self, tx.Store()
	// A look at an account can hang.
	m.box.Background("take "+string(r.ID), func(ctx context.Context) {
		entry, environment, err := m.fetch(ctx, s, r, self)
		m.box.Update(ctx, func(tx *state.Tx) {
			delete(m.takes.underWay, r.ID)
			if err == nil && r.Box != self {
				err = m.receive(tx, r, entry, environment)
			}
			if err != nil {
				m.cannotTake(tx, r, err)
			}
		})
	})
}

func (m *Manager) fetch(ctx context.Context, s *store.Store, r lease.Request, self lease.BoxID) (entry spool.Entry, environment [][]byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, BoxPatience)
	defer cancel()
	if r.Box == self {
		_, err := m.HandOver(ctx, self, &Name{ID: r.ID})
		return entry, nil, err
	}
	record, err := s.Job(ctx, r.ID)
	if err != nil {
		return entry, nil, err
	}
	if record == nil {
		return entry, nil, protocol.Errorf(protocol.Busy, "the store has no record of it")
	}
	account, err := m.vet(ctx, inquiryOf(&r, record.Spec.Dir))
	if err := cmp.Or(err, protocol.CheckActionable(*record)); err != nil {
		return entry, nil, err
	}
	if err := m.spool.CheckRoom(); err != nil {
		return entry, nil, err
	}
	var p Parcel
	if err := m.box.Link().Call(ctx, r.Box, RouteTake, &Name{ID: r.ID}, &p); err != nil {
		return entry, nil, err
	}
	if p.Job.Hold.ID != r.ID || p.Job.Fingerprint != record.Fingerprint || protocol.Fingerprint(p.Job) != record.Fingerprint {
		return entry, nil, protocol.Errorf(protocol.JobStateInvalid, "the job that its box sent does not match the store's record")
	}
	p.Job.Hold.User.ID = account.User
	return spool.Entry{Job: p.Job, Account: account, Umask: p.Umask, Manner: p.Manner, Attributes: p.Attributes, Script: p.Script, Here: true}, p.Environment, nil
}

func (m *Manager) receive(tx *state.Tx, r lease.Request, entry spool.Entry, environment [][]byte) error {
	// After a restore, the box that it came from may offer a job that has finished here.
	if finished := m.spool.Finished(r.ID); finished != nil && finished.Hold.Order == r.Order {
		return tx.Write(func(c *store.Change) {
			if _, queued := tx.Requests[r.ID]; queued {
				c.Drop(r.ID)
				c.FinishJob(*finished)
			}
		})
	}
	if m.jobs[r.ID] != nil {
		return nil
	}
	entry.Job.Hold.Box = tx.Self
	if err := m.spool.Add(entry, environment); err != nil {
		return err
	}
	m.adopt(entry, false)
	return nil
}

// ErrHungFolder is a look at a job's folder that has not returned.
var ErrHungFolder = errors.New("the disk of the job's folder does not answer")

// cannotTake gives a job up for good if this box could never run it, and otherwise for a moment.
func (m *Manager) cannotTake(tx *state.Tx, r lease.Request, cause error) {
	code := protocol.AsError(cause, protocol.Failed).Code
	s := setback{reason: fmt.Sprintf("%s cannot take it: %v", tx.Name, cause), until: time.Now().Add(time.Second)}
	// Every user sees why a job waits, and this cause may name its folder.
	if code == protocol.Impossible {
		s.reason = tx.Name + " cannot run it"
	}
	if errors.Is(cause, ErrHungFolder) {
		s.until = time.Now().Add(time.Minute)
	}
	m.takes.ofJobs[r.ID] = s
	switch {
	case advice.DiskFull(cause) && code == protocol.Failed:
		m.stall(tx, everybody, cause.Error())
	case code == protocol.Unavailable:
		s.until = time.Now().Add(2 * BoxPatience)
		m.takes.ofBoxes[r.Box] = s
	case slices.Contains([]protocol.Code{protocol.NotAllowed, protocol.Impossible, protocol.JobNotFound, protocol.JobStateInvalid}, code):
		m.decline(tx, r.ID, cause)
	}
}

// decline takes this box out of those that may run a job. If that fails, the next try to take it leads here again.
func (m *Manager) decline(tx *state.Tx, id lease.HoldID, cause error) {
	var waiting bool
	err := tx.WriteOr(func(c *store.Change) error {
		r := tx.Requests[id]
		// Its files are also gone when another box was quicker to take it, which is no refusal.
		waiting = slices.Contains(r.Among, tx.Self)
		if !waiting {
			return nil
		}
		return m.newRound(tx, c).carryOut(&r, life.Narrow(r, func(box lease.BoxID) bool { return box == tx.Self }, cause.Error()))
	})
	if waiting && err == nil {
		m.box.Log.Warn("will not run a job", "job", id, "reason", cause)
	}
}
