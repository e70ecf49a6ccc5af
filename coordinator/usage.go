package coordinator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/accounts"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func (d *daemon) addLiveTenures(tenures []lease.Tenure, now time.Time) []lease.Tenure {
	for _, h := range d.state.Claims {
		if !h.StandIn {
			tenures = append(tenures, d.withActivity(h).Tenure(now))
		}
	}
	return tenures
}

// tenures lists the holds that have lasted past a time. The history is read outside the turn, and after the state, so none is missed.
func (d *daemon) tenures(ctx context.Context, since time.Time) (tenures []lease.Tenure, until time.Time, err error) {
	if since.IsZero() || since.After(time.Now()) {
		return nil, until, protocol.Errorf(protocol.InvalidRequest, "the period must begin in the past")
	}
	var s *store.Store
	var live []lease.Tenure
	err = d.inTurn(ctx, func() error {
		d.settle()
		s, until = d.store, time.Now().UTC()
		live = d.addLiveTenures(nil, until)
		lines := d.lines()
		for box, sight := range d.state.Sights {
			if box != d.id {
				lines = append(lines, sight.Legacy...)
			}
		}
		for _, line := range lines {
			live = append(live, line.Tenure(until))
		}
		return nil
	})
	if err == nil {
		tenures, err = s.Tenures(ctx, since)
	}
	tenures = slices.DeleteFunc(tenures, func(t lease.Tenure) bool {
		return until.Sub(t.Ended) < time.Hour && slices.ContainsFunc(live, func(l lease.Tenure) bool { return l.Hold == t.Hold && l.Granted.Equal(t.Granted) })
	})
	return append(tenures, live...), until, err
}

func (d *daemon) usage(ctx context.Context, _ peer.Peer, q *protocol.UsageQuery) (*protocol.Usage, error) {
	tenures, until, err := d.tenures(ctx, q.Since)
	if err != nil {
		return nil, err
	}
	usage := accounts.Usage(tenures, q.Since.UTC(), until)
	if keep := d.config.KeepHistory; keep > 0 && len(tenures) >= keep {
		usage.Notice = fmt.Sprintf("the history keeps %d holds (history.keep), so earlier ones of this period may be missing", keep)
	}
	return &usage, nil
}

func (d *daemon) timeline(ctx context.Context, _ peer.Peer, q *protocol.TimelineQuery) (*protocol.Timeline, error) {
	if q.Steps < 1 || q.Steps > protocol.MostSteps {
		return nil, protocol.Errorf(protocol.InvalidRequest, "a timeline has from 1 to %d steps", protocol.MostSteps)
	}
	tenures, until, err := d.tenures(ctx, q.Since)
	if err != nil {
		return nil, err
	}
	return new(accounts.Timeline(tenures, q.Since.UTC(), until, q.Steps)), nil
}
