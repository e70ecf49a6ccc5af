package holds

import (
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Reconcile adds the writes that bring the store up to what this box knows of its waiters and holders, as far as one transaction has room.
func (m *Manager) Reconcile(tx *state.Tx, c *store.Change) {
	for id := range m.journaled {
		if c.Roomy() {
			m.tendRequest(tx, c, id)
		}
	}
	for id, force := range tx.Forced {
		if h := force.Hold; (!tx.Knows(h.Box) || h.StandIn && h.Box == tx.Self) && c.Roomy() {
			c.Bury(id)
		}
	}
	for id, h := range tx.Claims {
		if h.StandIn && h.Box == tx.Self && c.Roomy() {
			c.Unclaim(id)
		}
	}
	for id, w := range state.InOrder(m.watches) {
		finding := w.finding()
		h, held := tx.Claims[id]
		force := tx.Forced[id]
		switch {
		case finding == nil || !c.Roomy():
		case held:
			vouch(tx, c, h, *finding)
		case finding.Verdict == lease.Dead || force.Hold.Timed():
			m.Jobs.Buried(tx, force.Hold)
			c.Bury(id)
			m.box.Host.RemoveLifeline(id)
		case finding.Verdict == lease.Alive && mayConflict(force):
			h = force.Hold
			m.box.Log.Warn("a forced holder has proved alive", "hold", id, "lane", h.Lane, "cards", lease.CardIDs(h.Cards))
			h.Conflict = true
			c.Restore(h)
			// Another on the same card would write the same key, which one transaction cannot.
			return
		}
	}
}

// tendRequest keeps a waiter's presence true to life. Another box has nothing else to go by.
func (m *Manager) tendRequest(tx *state.Tx, c *store.Change, id lease.HoldID) {
	r, queued := tx.Requests[id]
	if !queued || r.Box != tx.Self {
		return
	}
	switch presence, _ := m.Presence(tx.View, &r, "", nil); {
	case m.isAbandoned(&r):
		c.Drop(id)
		// Its process may live on, and the next coordinator would then queue it again. If this fails, the next tick tries again.
		if !r.Remote() {
			_ = m.Unrecord(tx, id)
		}
	case presence == lease.Present && !tx.Store().Attended(id):
		c.Attend(id)
	case presence < lease.Returning && r.Remote() && tx.Present[id]:
		c.Excuse(id)
	}
}

func vouch(tx *state.Tx, c *store.Change, h lease.Hold, finding holder.Finding) {
	const mostDescendants = 1024
	if finding.Verdict == lease.Dead {
		return
	}
	if !tx.Store().Vouched(h.ID, finding.Judgement) {
		c.Vouch(h.ID, finding.Judgement)
	}
	living := finding.Living[:min(len(finding.Living), mostDescendants)]
	if h.Adopts() && slices.ContainsFunc(living, func(p lease.Process) bool { return p != h.Holder && !slices.Contains(h.Descendants, p) }) {
		h.Descendants = living
		c.Amend(h)
	}
}

// mayConflict reports whether a forced holder would come back if it proved alive. A second force is final.
func mayConflict(force lease.Ending) bool {
	return force.Judgement.Verdict == lease.Undecidable && !force.Hold.Conflict && !force.Hold.Timed()
}

// Unproven lists the holders that were forced out while this box was silent, and are alive or not yet examined.
// They block their cards from the first pass on, before the store has them back as conflicts.
func (m *Manager) Unproven(v *state.View) (holders []lease.Held) {
	for id, force := range v.Forced {
		w := m.watches[id]
		if w == nil || !mayConflict(force) || force.Hold.Granter() != v.Self {
			continue
		}
		if finding := w.finding(); finding == nil || finding.Verdict == lease.Alive {
			holders = append(holders, lease.Held{Hold: force.Hold, Judgement: lease.Undecidable.Because("it was forced out, and is being examined")})
		}
	}
	return holders
}

// FirstVouch is the word that a new hold's watch will have too, which saves a second write.
func (m *Manager) FirstVouch(v *state.View, h lease.Hold) lease.Judgement {
	if h.Timed() {
		return v.Host.Examiner(h)().Judgement
	}
	if judgement := v.Host.Judge(h.Holder); judgement.Verdict == lease.Alive {
		return judgement
	}
	return lease.Alive.Because("just granted")
}
