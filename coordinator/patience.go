package coordinator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// patience is how long a caller waits for a probe. A hung tool must not hang a report too, and a slow one must not leave it without an answer.
type patience struct {
	// usual is for a tool that has been quick, and first for one that has not answered yet.
	usual, first time.Duration
	// home and abroad are the most that this box, and another, get for being known to be slow.
	home, abroad time.Duration
}

// longestSurvey is within what a client waits for a reply.
const longestSurvey = 27 * time.Second

var (
	forReport  = patience{usual: 1500 * time.Millisecond, first: 4500 * time.Millisecond, home: longestSurvey, abroad: 6 * time.Second}
	forVerdict = patience{usual: 5 * time.Second, first: longestSurvey, home: longestSurvey, abroad: longestSurvey}
)

// slowCall is far more than a tool needs while the driver is awake.
const slowCall = 500 * time.Millisecond

// refresh waits for a probe that begins after the call. On a box that is too slow for two in that time, the one in flight will do.
func (d *daemon) refresh(ctx context.Context, p patience) error {
	var landed chan struct{}
	var limit time.Duration
	err := d.inTurn(ctx, func() error {
		if limit = min(p.usual+2*d.cards.slowest, p.home); !d.cards.probed {
			limit = p.first
		}
		if d.cards.current != nil && (!d.cards.probed || 2*d.cards.slowest > p.home) {
			landed = d.cards.current
		} else if !d.cards.declared {
			landed = d.cards.next
			ring(d.cards.wanted)
		}
		return nil
	})
	if landed != nil {
		select {
		case <-landed:
		case <-time.After(limit):
		case <-ctx.Done():
		}
	}
	return err
}

// probeTime is how long a box may need for a probe that begins now, after the one in flight.
func (d *daemon) probeTime(box lease.BoxID) time.Duration {
	slowest := d.state.Sights[box].Slowest
	if box == d.id {
		if slowest = d.cards.slowest; !d.cards.probed {
			slowest = d.config.ProbeTimeout
		}
	}
	return min(d.config.ProbeTimeout, 8*time.Second) + 2*slowest
}

func (d *daemon) examineSpeed() []protocol.Finding {
	if !d.cards.probed {
		return []protocol.Finding{finding("probe", protocol.Warning, "the first probe of the cards is slow; on NVIDIA cards, that is most often for want of persistence mode", persistenceRemedy)}
	}
	if d.cards.call < slowCall || !slices.ContainsFunc(d.cards.slots, func(s lease.Slot) bool { return s.Card.Vendor == lease.NVIDIA }) {
		return nil
	}
	return []protocol.Finding{finding("probe", protocol.Warning,
		fmt.Sprintf("a call of nvidia-smi takes %v, which delays every grant; without persistence mode, each call has to wake the cards", d.cards.call.Round(100*time.Millisecond)), persistenceRemedy)}
}

const persistenceRemedy = "to turn persistence mode on, which disturbs no work, have root run:  systemctl enable --now nvidia-persistenced; nvidia-smi -pm 1"
