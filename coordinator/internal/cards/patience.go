package cards

import (
	"context"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// Patience is how long a caller waits for a probe.
// A hung tool must not hang a report too, and a slow one must not leave it without an answer.
type Patience struct {
	// usual is for a tool that has been quick, and first for one that has not answered yet.
	usual, first time.Duration
	// home and abroad are the most that this box, and another, get for being known to be slow.
	home, abroad time.Duration
}

const (
	// LongestSurvey is within what a client waits for a reply.
	LongestSurvey = 27 * time.Second
	// SlowCall is far more than a tool needs while the driver is awake.
	SlowCall = 500 * time.Millisecond
)

// A report may say that a probe has not answered. A verdict is worth a longer wait.
var (
	ForReport  = Patience{usual: 1500 * time.Millisecond, first: 4500 * time.Millisecond, home: LongestSurvey, abroad: 6 * time.Second}
	ForVerdict = Patience{usual: 5 * time.Second, first: LongestSurvey, home: LongestSurvey, abroad: LongestSurvey}
)

// Refresh waits for a probe that begins after the call. On a box that is too slow for two in that time, the one in flight will do.
func (m *Manager) Refresh(ctx context.Context, p Patience) error {
	var landed chan struct{}
	limit := p.first
	err := m.box.Read(ctx, func(*state.View) error {
		probed, slowest := m.inventory.Probed, m.inventory.Slowest
		if probed {
			limit = min(p.usual+2*slowest, p.home)
		}
		if m.current != nil && (!probed || 2*slowest > p.home) {
			landed = m.current
		} else if !m.declared {
			landed = m.next
			m.wanted.Ring()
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

// ProbeTime is how long a box may need for a probe that begins now, after the one in flight.
func (m *Manager) ProbeTime(v *state.View, box lease.BoxID) time.Duration {
	slowest, timeout := v.Sights[box].Slowest, m.box.Config.ProbeTimeout
	switch {
	case box == v.Self && m.declared, box != v.Self && !hasProbes(v.Boxes[box]):
		return 0
	case box == v.Self && m.inventory.Probed:
		slowest = m.inventory.Slowest
	case box == v.Self:
		slowest = timeout
	}
	return min(timeout, 8*time.Second) + 2*slowest
}
