package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// HostStores lists the stores of protocol 6 that this box knows of. Package migrate reads them.
func (c *Client) HostStores(ctx context.Context) (stores protocol.HostStores, err error) {
	err = c.call(ctx, protocol.RouteHostStores, &protocol.Envelope{}, &stores)
	return stores, err
}

// SetHostStore gives one a standing.
func (c *Client) SetHostStore(ctx context.Context, path string, standing protocol.Standing) (stores protocol.HostStores, err error) {
	set := protocol.SetHostStore{HostStore: protocol.HostStore{Path: path, Standing: standing}}
	if err = set.Validate(); err == nil {
		err = c.call(ctx, protocol.RouteSetHostStore, &set, &stores)
	}
	return stores, err
}
