package coordinator

import (
	"slices"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// upkeep adds the writes that bring the store up to what this box knows, as far as one transaction has room.
func (d *daemon) upkeep(c *store.Change) {
	box, recorded := d.state.Boxes[d.id]
	if d.cards.probed && !slices.Equal(box.Cards, d.cards.list()) {
		c.PutBox(store.Box{ID: d.id, Name: d.name, Cards: d.cards.list(), Policy: d.policy})
	} else if !recorded || box.Name != d.name || !box.Policy.Equal(d.policy) {
		c.PutBox(store.Box{ID: d.id, Name: d.name, Cards: box.Cards, Policy: d.policy})
	}
	d.tellLab(c)
	d.reconcileDrain(c)
	for _, l := range d.locks {
		if c.Roomy() {
			d.reviseLock(c, l)
		}
	}
	for id := range d.journaled {
		if c.Roomy() {
			d.tendRequest(c, id)
		}
	}
	for id, force := range d.state.Forced {
		if h := force.Hold; (!d.knows(h.Box) || h.StandIn && h.Box == d.id) && c.Roomy() {
			c.Bury(id)
		}
	}
	for id, h := range d.state.Claims {
		if h.StandIn && h.Box == d.id && c.Roomy() {
			c.Unclaim(id)
		}
	}
	for id, w := range d.watches {
		finding := w.latest.Load()
		if finding == nil || !c.Roomy() {
			continue
		}
		if h, held := d.state.Claims[id]; held {
			d.vouch(c, h, *finding)
		} else if d.reviewForce(c, d.state.Forced[id], *finding) {
			return
		}
	}
}

// tendRequest keeps a waiter's presence true to life. Another box has nothing else to go by.
func (d *daemon) tendRequest(c *store.Change, id lease.HoldID) {
	r, queued := d.state.Requests[id]
	if !queued || r.Box != d.id {
		return
	}
	_, abandoned := d.abandoned[id]
	switch presence := d.presence(&r); {
	case abandoned:
		c.Drop(id)
	case presence == lease.Present && !d.store.Attended(id):
		c.Attend(id)
	case presence < lease.Returning && r.Remote() && d.state.Present[id]:
		c.Excuse(id)
	}
}

func (d *daemon) vouch(c *store.Change, h lease.Hold, finding holder.Finding) {
	const mostDescendants = 1024
	if finding.Verdict == lease.Dead {
		return
	}
	if !d.store.Vouched(h.ID, finding.Judgement) {
		c.Vouch(h.ID, finding.Judgement)
	}
	living := finding.Living[:min(len(finding.Living), mostDescendants)]
	if h.Adopts() && slices.ContainsFunc(living, func(p lease.Process) bool { return p != h.Holder && !slices.Contains(h.Descendants, p) }) {
		h.Descendants = living
		c.Amend(h)
	}
}

// reviewForce acts on what has become of a forced holder. It reports whether it restored the hold.
func (d *daemon) reviewForce(c *store.Change, force lease.Ending, finding holder.Finding) (restored bool) {
	h := force.Hold
	switch {
	case finding.Verdict == lease.Dead || h.Timed():
		if j := d.jobs[h.ID]; j != nil {
			j.hold, j.over = &h, true
		}
		c.Bury(h.ID)
		d.removeLifeline(h.ID)
	case finding.Verdict == lease.Alive && mayConflict(force):
		d.log.Warn("a forced holder has proved alive", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards))
		h.Conflict = true
		c.Restore(h)
		return true
	}
	return false
}
