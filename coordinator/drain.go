package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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

// draining says who is draining a box, or is empty.
func (d *daemon) draining(box lease.BoxID) string {
	drain := d.drainOf(box)
	if !drain.Draining {
		return ""
	}
	return fmt.Sprintf("%s stopped new grants %s ago", drain.By.Name, lease.Span(time.Since(drain.Since)))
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
				if old, now := d.drainOf(box.ID), time.Now().UTC(); old.Draining != draining {
					d.log.Warn("drain", "box", box.Name, "draining", draining, "by", who.User.Name)
					c.PutDrain(store.Drain{Box: box.ID, Draining: draining, By: who.User, Since: now, Serial: max(old.Serial+1, now.UnixMicro())})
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
