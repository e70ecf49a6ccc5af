package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// drainOf prefers the journal's word on this box if it is the later, as it is after a restore.
func (d *daemon) drainOf(box lease.BoxID) store.Drain {
	if stored := d.state.Drains[box]; box != d.id || stored.Serial >= d.drain.Serial {
		return stored
	}
	return d.drain
}

// draining says why a box makes no new grants, or is zero.
func (d *daemon) draining(box lease.BoxID) (e lease.Explanation) {
	drain := d.drainOf(box)
	var reasons []string
	if drain.Draining {
		reasons = append(reasons, fmt.Sprintf("%s stopped new grants %s ago", drain.By.Name, lease.Span(time.Since(drain.Since))))
		e.Remedies = append(e.Remedies, "an administrator can undo that:  dibs resume "+d.nameOf(box))
	}
	for _, s := range drain.Stores {
		if flag := " --store " + shellQuote(s.Path); s.Draining {
			reasons = append(reasons, fmt.Sprintf("the migration of the protocol 6 store %s is not finished, and its jobs may be using the cards", s.Path))
			e.Remedies = append(e.Remedies, fmt.Sprintf("to finish it, run again on %s, with the same other flags:  dibs migrate drain%s", d.nameOf(box), flag), "to call it off:  dibs migrate rollback"+flag)
		}
	}
	e.Reason = strings.Join(reasons, "; ")
	return e
}

// putDrain stores the next version of a box's record.
func putDrain(c *store.Change, box lease.BoxID, drain store.Drain) {
	drain.Box, drain.Serial = box, max(drain.Serial+1, time.Now().UnixMicro())
	c.PutDrain(drain)
}

func (d *daemon) reconcileDrain(c *store.Change) {
	switch stored := d.state.Drains[d.id]; {
	case stored.Serial < d.drain.Serial:
		d.drain.Box = d.id
		c.PutDrain(d.drain)
	case stored.Serial > d.drain.Serial && d.journal.PutDrain(stored) == nil:
		d.drain = stored
	}
}

func (d *daemon) setDrain(draining bool) func(context.Context, peer.Peer, *protocol.BoxQuery) (*protocol.Drain, error) {
	return func(ctx context.Context, who peer.Peer, q *protocol.BoxQuery) (*protocol.Drain, error) {
		err := d.inTurn(ctx, func() error {
			box, err := d.findBox(q.Box, nil)
			if err != nil {
				return err
			}
			if d.incompatible(box.ID) {
				return protocol.Errorf(protocol.ProtocolMismatch, "%s", d.silence(box.ID, box.Name)).With("run the command there")
			}
			defer d.settle()
			return d.write(func(c *store.Change) {
				if drain := d.drainOf(box.ID); drain.Draining != draining {
					d.log.Warn("drain", "box", box.Name, "draining", draining, "by", who.User.Name)
					drain.Draining, drain.By, drain.Since = draining, who.User, time.Now().UTC()
					putDrain(c, box.ID, drain)
				}
			})
		})
		if err != nil {
			return nil, err
		}
		return d.drainStatus(ctx, who, q)
	}
}

func (d *daemon) drainStatus(ctx context.Context, _ peer.Peer, q *protocol.BoxQuery) (*protocol.Drain, error) {
	report := &protocol.Drain{Holds: []protocol.Holder{}}
	return report, d.inTurn(ctx, func() error {
		box, err := d.findBox(q.Box, nil)
		if d.settle(); d.outage != nil || err != nil {
			return cmp.Or(err, errDisconnected)
		}
		report.Box, report.Draining = box.Name, d.drainOf(box.ID).Draining
		report.Because = becauseOf(d.draining(box.ID))
		holds := slices.Clone(d.state.Sights[box.ID].Legacy)
		if box.ID == d.id {
			holds = d.lines()
		}
		for _, h := range d.state.Claims {
			if h.Granter() == box.ID || h.Box == box.ID {
				holds = append(holds, d.held(h))
			}
		}
		for _, force := range d.state.Forced {
			if force.Hold.Kind == lease.JobKind && force.Hold.Box == box.ID {
				holds = append(holds, lease.Held{Hold: force.Hold, Judgement: lease.Alive.Because("it was forced off its cards, and has not finished")})
			}
		}
		slices.SortFunc(holds, func(a, b lease.Held) int { return cmp.Or(a.Granted.Compare(b.Granted), cmp.Compare(a.ID, b.ID)) })
		for _, h := range holds {
			report.Holds = append(report.Holds, holderOf(h))
		}
		return nil
	})
}

func becauseOf(e lease.Explanation) *protocol.Because {
	if e.Reason == "" {
		return nil
	}
	return &protocol.Because{Reason: e.Reason, Remedies: e.Remedies}
}
