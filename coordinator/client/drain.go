package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (c *Client) drainCall(ctx context.Context, route protocol.Route, box string) (drain protocol.Drain, err error) {
	err = c.call(ctx, route, &protocol.BoxQuery{Box: box}, &drain)
	return drain, err
}

// Drain stops new grants on a box, which is this one if the name is empty. It does not wait for the box to be idle.
func (c *Client) Drain(ctx context.Context, box string) (protocol.Drain, error) {
	return c.drainCall(ctx, protocol.RouteDrain, box)
}

// Resume undoes Drain.
func (c *Client) Resume(ctx context.Context, box string) (protocol.Drain, error) {
	return c.drainCall(ctx, protocol.RouteResume, box)
}

// DrainStatus says whether a box is draining, and what it is waiting for.
func (c *Client) DrainStatus(ctx context.Context, box string) (protocol.Drain, error) {
	return c.drainCall(ctx, protocol.RouteDrainStatus, box)
}
