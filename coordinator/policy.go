package coordinator

import (
	"cmp"
	"strconv"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/lease"
)

// turns is what fair turns need to remember between passes.
type turns struct {
	// ledger is nil while no box of the lab has fair turns. It has every hold's time up to accrued.
	ledger          *lease.Ledger
	accrued, pruned time.Time
	// epoch and window are what the ledger was read for.
	epoch  string
	window time.Duration
	head   lease.HoldID
}

func policyOf(c config.Sharing) (p lease.Policy) {
	if c.Fair {
		p.Window = c.Window
	}
	for _, l := range c.Users {
		// A number names a user too.
		if _, err := strconv.Atoi(l.Name); err == nil {
			l.Name = peer.Named(lease.UserID(l.Name)).Name
		}
		p.Users = append(p.Users, lease.Limit(l))
	}
	for _, l := range c.Lanes {
		p.Lanes = append(p.Lanes, lease.Limit(l))
	}
	return p
}

func (d *daemon) policyAt(box lease.BoxID) lease.Policy {
	if box == d.id {
		return d.policy
	}
	return d.state.Boxes[box].Policy
}

// govern adds a box's policy to its snapshot, and what that needs.
func (d *daemon) govern(s *lease.Snapshot, box lease.BoxID, ending *lease.Ending) {
	if s.Policy = d.policyAt(box); !s.Policy.Fair() && !s.Policy.Limited() || len(s.Queue) == 0 {
		return
	}
	if s.Ledger = d.turns.ledger; box == d.id {
		s.Head = d.turns.head
	}
	for id, h := range d.state.Claims {
		if h.Granter() != box && (ending == nil || ending.Hold.ID != id) {
			s.Elsewhere = append(s.Elsewhere, h)
		}
	}
}

// openLedger reads the history once for each store. From then on the ledger follows the claims.
func (d *daemon) openLedger() error {
	window := d.policy.Window
	for id, box := range d.state.Boxes {
		if id != d.id {
			window = cmp.Or(d.policy.Window, max(window, box.Policy.Window))
		}
	}
	if window == 0 {
		d.turns = turns{}
		return nil
	} else if window == d.turns.window && d.store.Epoch() == d.turns.epoch {
		return nil
	}
	now := time.Now()
	tenures, err := d.store.Tenures(d.life, now.Add(-window))
	if err != nil {
		return d.checked(err)
	}
	d.turns = turns{ledger: lease.NewLedger(window), accrued: now.Add(-window), pruned: now, epoch: d.store.Epoch(), window: window}
	d.accrue(tenures)
	return nil
}

// accrue charges the time since its last call to those who hold cards now, and to any that have ended.
func (d *daemon) accrue(ended []lease.Tenure) {
	t, now := &d.turns, time.Now()
	if t.ledger == nil {
		return
	}
	for stint := range lease.Stints(d.addLiveTenures(ended, now), t.accrued, now) {
		t.ledger.Charge(stint)
	}
	if t.accrued = now; now.Sub(t.pruned) > t.window {
		t.ledger.Prune(now)
		t.pruned = now
	}
}
