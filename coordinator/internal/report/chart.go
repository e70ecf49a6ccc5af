package report

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/usage"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Chart says who had each card and how much, and what probes saw of it.
func (r *Reporter) Chart(ctx context.Context, _ peer.Peer, q *protocol.ChartQuery) (*protocol.Chart, error) {
	switch {
	case q.Detail < protocol.LeastDetail || q.Detail > protocol.MostDetail:
		return nil, protocol.Errorf(protocol.InvalidRequest, "a chart's detail is from %d to %d", protocol.LeastDetail, protocol.MostDetail)
	case q.LoadSteps < 0 || q.LoadSteps > protocol.MostSteps:
		return nil, protocol.Errorf(protocol.InvalidRequest, "a chart's load has from 0 to %d steps", protocol.MostSteps)
	}
	if err := protocol.ParseWords(q.Search).Validate(); err != nil {
		return nil, err
	}
	p, err := r.lookBack(ctx, protocol.UsageQuery{Since: q.Since}, (*store.Store).RememberedTenures)
	if err != nil {
		return nil, err
	}
	var sheets []lease.Sheet
	if q.LoadSteps > 0 {
		if sheets, err = p.store.Sheets(ctx, p.since); err != nil {
			return nil, err
		}
	}
	chart := usage.Chart(p.tenures, sheets, *q, p.until)
	chart.Notice = r.shortfall(p)
	chart.Bookings, err = r.bookings(ctx)
	return &chart, err
}
