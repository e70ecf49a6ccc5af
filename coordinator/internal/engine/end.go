package engine

import (
	"errors"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/holds"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// end ends a hold and makes the next grant. One transaction does both, so a hand-off costs one disk write.
func (e *Engine) end(tx *state.Tx, ending lease.Ending) error {
	err := e.tryToEnd(tx, ending, true)
	_, held := tx.Claims[ending.Hold.ID]
	// The grant that rode along may be what failed.
	if err != nil && held && tx.Outage == nil && !errors.Is(err, store.ErrConflict) {
		ending.Hold = tx.Claims[ending.Hold.ID]
		return setAsideIfRefused(tx, ending.Hold.ID, e.tryToEnd(tx, ending, false))
	}
	return err
}

// setAsideIfRefused returns only the errors that are the box's or the store's, and not one record's.
func setAsideIfRefused(tx *state.Tx, id lease.HoldID, err error) error {
	if errors.Is(err, store.ErrRefused) {
		tx.SetAside(id, err)
		return nil
	}
	return err
}

func (e *Engine) tryToEnd(tx *state.Tx, ending lease.Ending, granting bool) error {
	kind, change := e.kindOf(&ending.Hold.Request), tx.Begin()
	ending.Hold = e.Holds.WithActivity(tx.View, ending.Hold)
	unstarted, err := kind.Finish(tx, change, &ending)
	if err != nil {
		tx.SetAside(ending.Hold.ID, err)
		return nil
	}
	if unstarted {
		// The journal must not bring back a grant that leaves no history.
		if err := e.Holds.Unrecord(tx, ending.Hold.ID); err != nil {
			return err
		}
		e.takeBack(change, ending.Hold)
		return tx.Commit(change)
	}
	e.Cards.Vacate(tx, ending)
	change.End(ending)
	holds.TellOwner(tx.View, change, ending)
	var grant *lease.Hold
	if granting {
		// Without the grant, the next step plans again, and meets the same error.
		grant, _ = e.addGrant(tx, change, e.plan(tx, &ending), &ending)
	}
	if err := e.commit(tx, change, grant); err != nil {
		return err
	}
	delete(e.occupants, ending.Hold.ID)
	e.logEnding(ending)
	// Until a job is archived, only the journal would tell a restored store which cards it had.
	kind.Finished(tx, ending)
	e.Holds.Ended(tx, ending, grant != nil)
	return nil
}

func (e *Engine) expiry(tx *state.Tx, id lease.HoldID) lease.Ending {
	judgement := lease.Dead.Because("its deadline passed")
	if e.Holds.Untethered(tx.View, id) {
		judgement.Reason = "the process that made it has ended"
	}
	if h := tx.Claims[id]; h.Evicted() {
		judgement.Reason = h.Eviction.Reason
	}
	return lease.Ending{Hold: tx.Claims[id], At: time.Now().UTC(), How: lease.Expired, Judgement: judgement}
}

func (e *Engine) logEnding(ending lease.Ending) {
	h, log := ending.Hold, e.box.Log
	if ending.How == lease.Forced {
		log.Warn("forced", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards), "by", ending.By.Name, "reason", ending.Reason, "verdict", ending.Judgement.Verdict)
	} else {
		log.Info("ended", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards), "how", ending.How, "reason", ending.Judgement.Reason)
	}
}

// restoreDemands gives claims back what an older box has left out when it rewrote them. It reports whether there were any.
func (e *Engine) restoreDemands(tx *state.Tx) (wrote bool, err error) {
	c := tx.Begin()
	for id, before := range e.occupants {
		h, held := tx.Claims[id]
		lost := before.Demanding() && !h.Demanding() || before.Consent != h.Consent || before.Imposed.IdleTime != h.Imposed.IdleTime
		if held && lost && h.Granted.Equal(before.Granted) && c.Roomy() {
			h.Demands, h.Cores, h.Consent, h.Imposed, h.Heeds = before.Demands, before.Cores, before.Consent, before.Imposed, before.Heeds
			c.Amend(h)
		}
	}
	if c.Size() == 0 {
		return false, nil
	}
	return true, tx.Commit(c)
}

// noticeDepartures does for a hold that another box has ended what end does for the others.
func (e *Engine) noticeDepartures(tx *state.Tx) {
	for id, h := range state.InOrder(e.occupants) {
		if _, held := tx.Claims[id]; held {
			continue
		}
		e.Cards.Vacate(tx, lease.Ending{Hold: h})
		delete(e.occupants, id)
		// The journal would make the grant again if it was taken back, or if this box lost the lab's history.
		if h.Remote() {
			_ = e.Holds.Unrecord(tx, id) // the next tick tries again
		}
	}
	for id, h := range tx.Claims {
		if h.Granter() == tx.Self {
			e.occupants[id] = h
		}
	}
}
