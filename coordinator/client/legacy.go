package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// ImportLock has the box watch a legacy lock file from now on.
func (c *Client) ImportLock(ctx context.Context, change protocol.LockChange) (locks protocol.Locks, err error) {
	err = c.call(ctx, protocol.RouteLegacyImport, &change, &locks)
	return locks, err
}

// CutOver has dibs write a watched lock for its own holds.
func (c *Client) CutOver(ctx context.Context, change protocol.LockChange) (locks protocol.Locks, err error) {
	err = c.call(ctx, protocol.RouteLegacyCutover, &change, &locks)
	return locks, err
}

// ForgetLock stops watching a lock.
func (c *Client) ForgetLock(ctx context.Context, change protocol.LockChange) (locks protocol.Locks, err error) {
	err = c.call(ctx, protocol.RouteLegacyForget, &change, &locks)
	return locks, err
}

// Locks lists the watched locks.
func (c *Client) Locks(ctx context.Context) (locks protocol.Locks, err error) {
	err = c.call(ctx, protocol.RouteLegacyList, &protocol.Envelope{}, &locks)
	return locks, err
}
