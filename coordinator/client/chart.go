package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Chart says who has had each card and how much, and what probes saw of it.
func (c *Client) Chart(ctx context.Context, query protocol.ChartQuery) (chart protocol.Chart, err error) {
	if err = c.connectFor(ctx, protocol.Periods, true); err == nil {
		err = c.call(ctx, protocol.RouteChart, &query, &chart)
	}
	return chart, err
}
