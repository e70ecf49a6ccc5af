package coordinator

import (
	"fmt"
	"maps"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// activity is what probes have seen of a hold on this box's cards. The claim has an older copy.
type activity struct {
	lease.Activity
	seen time.Time
	// warning is set once it has used more memory than it declared.
	warning string
}

// observe takes note of the probe that has just landed. It stands for the time since the one before.
func (d *daemon) observe() {
	const longestGap = 15 * time.Second
	now := time.Now()
	maps.DeleteFunc(d.activities, func(id lease.HoldID, _ *activity) bool { return !d.live(id) })
	var seen []*activity
	for _, card := range d.plan.Cards() {
		for _, o := range card.Holders {
			if !d.live(o.ID) || card.Card.Vendor == lease.Unprobed || card.Reading.Fault != "" || card.Reading.Began.Before(o.Granted) {
				continue
			}
			a := d.activities[o.ID]
			if a == nil {
				a = &activity{Activity: o.Activity, seen: o.Granted}
				d.activities[o.ID] = a
			}
			gap := min(max(now.Sub(a.seen), 0), longestGap)
			if a.Watched, seen = a.Watched+gap, append(seen, a); o.Idle {
				a.Idle += gap
			}
			if o.Using != nil {
				a.Peak = max(a.Peak, *o.Using)
			}
			if o.Excessive() && a.warning == "" {
				a.warning = fmt.Sprintf("this uses %s of %s, and declared %s; nothing was killed, but others on the card may run out", *o.Using, card.Card.ID(), o.Declared())
				d.log.Warn("a holder uses more memory than it declared", "hold", o.ID, "lane", o.Lane, "card", card.Card.ID(), "used", *o.Using, "declared", o.Declared())
				d.tell(o.ID, protocol.News{Message: a.warning})
			}
		}
	}
	for _, a := range seen {
		a.seen = now
	}
}

func (d *daemon) withActivity(h lease.Hold) lease.Hold {
	if a := d.activities[h.ID]; a != nil {
		h.Activity = a.Activity
	}
	return h
}

// amendHolds saves a hold's activity now and then, for other boxes and the next coordinator, and brings a deadline forward when its tether has ended.
func (d *daemon) amendHolds(c *store.Change) {
	const saveEvery = time.Minute
	for id, w := range d.watches {
		if h, held := d.state.Claims[id]; held && w.untethered() && !h.Overdue(time.Now()) {
			h.Deadline = time.Now().UTC()
			c.Amend(h)
			return
		}
	}
	for id, a := range d.activities {
		if h, held := d.state.Claims[id]; held && a.Watched-h.Activity.Watched > saveEvery*time.Duration(len(h.Cards)) && c.Roomy() {
			c.Amend(d.withActivity(h))
		}
	}
}
