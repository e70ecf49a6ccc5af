package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Holding says whether a process, or a hold, has any of some cards. Unlike Check, it waits for no probe.
func (c *Client) Holding(ctx context.Context, query protocol.HoldingQuery) (holding protocol.Holding, err error) {
	if err = c.connectFor(ctx, protocol.Holdings, true); err == nil {
		err = c.call(ctx, protocol.RouteHolding, &query, &holding)
	}
	return holding, err
}
