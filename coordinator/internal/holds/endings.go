package holds

import (
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// NextEnding returns that of a hold which has been released, was never taken up, or whose holder is proven dead. The engine commits it.
func (m *Manager) NextEnding(tx *state.Tx) *lease.Ending {
	if e := m.NextRelease(tx.View); e != nil {
		return e
	}
	for id, e := range state.InOrder(m.postponed) {
		if tx.Resting(id) {
			continue
		}
		if e := renewed(tx.View, e); e != nil {
			return e
		}
		// If this fails, the next pass tries again.
		if err := m.journal.RemoveRelease(id); err == nil {
			delete(m.postponed, id)
		}
	}
	for id, w := range state.InOrder(m.watches) {
		h, held := tx.Claims[id]
		switch finding := w.finding(); {
		case !held, tx.Resting(id):
		case m.isAbandoned(&h.Request):
			return &lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Released, Judgement: lease.Dead.Because("%s", m.abandoned[id].reason)}
		case finding != nil && finding.Verdict == lease.Dead:
			return new(deathOf(h, *finding))
		}
	}
	return nil
}

// NextRelease is NextEnding for the releases that clients are waiting on.
func (m *Manager) NextRelease(v *state.View) *lease.Ending {
	for _, r := range m.releases {
		if e := renewed(v, r.ending); e != nil && !r.done && !v.Resting(e.Hold.ID) {
			return e
		}
	}
	return nil
}

// renewed gives an ending the claim as it is now, or is nil if that is gone. A job may have been granted again, to another keeper.
func renewed(v *state.View, e lease.Ending) *lease.Ending {
	h, held := v.Claims[e.Hold.ID]
	if !held || h.Holder != e.Hold.Holder {
		return nil
	}
	e.Hold = h
	return &e
}

// Ended follows the commit of an ending of any kind. handedOver says that a grant went with it.
func (m *Manager) Ended(tx *state.Tx, e lease.Ending, handedOver bool) {
	id := e.Hold.ID
	if handedOver {
		m.handedOff.Store(&handOff{from: id, at: time.Now()})
	}
	tx.Retry(id)
	for _, r := range m.releases {
		r.done = r.done || r.ending.Hold.ID == id
	}
	// A lifeline that is left is swept up later.
	if err := m.Unrecord(tx, id); err == nil && e.How != lease.Forced {
		m.box.Host.RemoveLifeline(id)
	}
	m.Tell(tx, id, protocol.News{Message: describe.Ending(e), Ended: true, Over: e.Judgement.Verdict == lease.Dead})
}

// TellOwner adds a notice to the change that ends a hold, if another lane has ended it.
func TellOwner(v *state.View, c *store.Change, e lease.Ending) {
	if by := e.Actor; by.User != "" && (by.User != e.Hold.User.Name || by.Lane != "" && !e.Hold.OfLane(by.Lane)) {
		v.Post(c, e.Hold.Request, describe.Ending(e))
	}
}

// endingOf returns the ending that a release asks for, or why a holder with this finding cannot be released.
// own says that it is of the caller's lane. Nobody is told how to end the work of another.
func endingOf(who peer.Peer, own bool, h lease.Hold, finding holder.Finding, r *protocol.Release) (lease.Ending, error) {
	e := lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Released, Judgement: finding.Judgement}
	switch {
	case r.Force:
		e.How, e.By, e.Reason, e.Actor = lease.Forced, who.User, r.Reason, who.Actor()
	case finding.Verdict == lease.Dead:
		e = deathOf(h, finding)
	case h.Kind == lease.Reservation && who.Caller.Lane == "":
	case h.Kind == lease.Reservation:
		e.Actor = who.Actor()
	case finding.Verdict == lease.Alive && !own:
		return e, protocol.Errorf(protocol.StillRunning, "hold %s is a %s of lane %s (%s), whose processes live", h.ID, h.Kind, h.Lane, h.User.Name).With("wait: the card is given back when they end")
	case finding.Verdict == lease.Alive && h.Kind == lease.JobKind:
		return e, protocol.Errorf(protocol.StillRunning, "hold %s is a job that is running", h.ID).With("wait: the card is given back when it ends", "only if you submitted it, and its work may be lost:  dibs cancel "+string(h.ID))
	case finding.Verdict == lease.Alive:
		refusal := protocol.Errorf(protocol.StillRunning, "hold %s is a run whose processes live: %s", h.ID, finding.Reason).With("wait: the card is given back when they end")
		refusal = refusal.With("only if you started it, and its work may be lost:  dibs cancel " + string(h.ID))
		return e, refusal.With("only if you have seen that none of them uses the card:  " + lease.ForceCommand(h.ID))
	default:
		return e, protocol.Errorf(protocol.StillRunning, "hold %s is a %s that may still live: %s", h.ID, h.Kind, finding.Reason).
			With("only if its owner confirms that it is finished:  " + lease.ForceCommand(h.ID))
	}
	return e, nil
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
