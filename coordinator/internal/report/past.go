package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/internal/usage"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// History lists the holds that have ended.
func (r *Reporter) History(ctx context.Context, _ peer.Peer, q *protocol.HistoryQuery) (*protocol.History, error) {
	if q.Limit < 0 || q.Limit > protocol.LongestHistory {
		return nil, protocol.Errorf(protocol.InvalidRequest, "the limit must be from 1 to %d", protocol.LongestHistory)
	}
	var s *store.Store
	err := r.box.Observe(ctx, func(v *state.View) error {
		s = v.Store()
		return nil
	})
	if err != nil {
		return nil, err
	}
	lane := strings.TrimSpace(q.Lane)
	endings, err := s.History(ctx, q.Since, cmp.Or(q.Limit, protocol.LongestHistory), func(e lease.Ending) bool { return lane == "" || e.Hold.Lane == lane })
	if err != nil {
		return nil, err
	}
	history := &protocol.History{Holds: make([]protocol.Ended, 0, len(endings))}
	for _, e := range slices.Backward(endings) {
		ended := protocol.Ended{
			Holder: describe.Holder(lease.Held{Hold: e.Hold, Judgement: e.Judgement}),
			Until:  e.At.UTC(), How: e.How, ExitCode: e.ExitCode, ForcedBy: protocol.OrNull(e.By.Name), ForceReason: protocol.OrNull(e.Reason),
		}
		ended.EndedBy = protocol.OrNull(cmp.Or(e.Actor, e.Hold.Canceller))
		ended.Overdue = e.How != lease.Expired && e.Hold.Overdue(e.At)
		ended.MemoryUsedMiB = protocol.OrNull(e.Hold.Activity.Peak)
		ended.OverMemory = lease.Occupant{Held: lease.Held{Hold: e.Hold}, Using: ended.MemoryUsedMiB}.Excessive()
		history.Holds = append(history.Holds, ended)
	}
	return history, nil
}

// tenures lists the holds that have lasted past a time. The history is read without the lock, and after the state, so none is missed.
func (r *Reporter) tenures(ctx context.Context, since time.Time) (tenures []lease.Tenure, until time.Time, err error) {
	if since.IsZero() || since.After(time.Now()) {
		return nil, until, protocol.Errorf(protocol.InvalidRequest, "the period must begin in the past")
	}
	var s *store.Store
	var live []lease.Tenure
	err = r.box.Observe(ctx, func(v *state.View) error {
		s, until = v.Store(), time.Now().UTC()
		live = r.engine.Tenures(v, until)
		lines := r.engine.Locks.Lines(v)
		for box, sight := range v.Sights {
			if box != v.Self {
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

// Usage sums up a period by user, lane and card.
func (r *Reporter) Usage(ctx context.Context, _ peer.Peer, q *protocol.UsageQuery) (*protocol.Usage, error) {
	tenures, until, err := r.tenures(ctx, q.Since)
	if err != nil {
		return nil, err
	}
	sum := usage.Sum(tenures, q.Since.UTC(), until)
	if keep := r.box.Config.KeepHistory; keep > 0 && len(tenures) >= keep {
		sum.Notice = fmt.Sprintf("the history keeps %d holds (history.keep), so earlier ones of this period may be missing", keep)
	}
	return &sum, nil
}

// Timeline says who had each card when.
func (r *Reporter) Timeline(ctx context.Context, _ peer.Peer, q *protocol.TimelineQuery) (*protocol.Timeline, error) {
	if q.Steps < 1 || q.Steps > protocol.MostSteps {
		return nil, protocol.Errorf(protocol.InvalidRequest, "a timeline has from 1 to %d steps", protocol.MostSteps)
	}
	tenures, until, err := r.tenures(ctx, q.Since)
	if err != nil {
		return nil, err
	}
	timeline := usage.Timeline(tenures, q.Since.UTC(), until, q.Steps)
	return &timeline, r.box.Read(ctx, func(v *state.View) error {
		for box := range state.InOrder(v.Boxes) {
			timeline.Bookings = append(timeline.Bookings, r.engine.Bookings.Describe(v, box)...)
		}
		return nil
	})
}
