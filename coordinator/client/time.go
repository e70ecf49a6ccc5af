package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Book keeps cards for a window. Release calls that off, and Status lists the bookings.
func (c *Client) Book(ctx context.Context, book protocol.Book) (booked protocol.Booked, err error) {
	if book.ID == "" {
		book.ID = protocol.NewHoldID()
	}
	if err = book.Validate(); err == nil {
		err = c.connectFor(ctx, protocol.Time, true)
	}
	if err == nil {
		err = c.call(ctx, protocol.RouteBook, &book, &booked)
	}
	return booked, err
}

// CancelRun has a run's processes sent TERM and then KILL, and returns at once. A run that waits leaves the queue.
func (c *Client) CancelRun(ctx context.Context, hold string) (changed protocol.Changed, err error) {
	if err = c.connectFor(ctx, protocol.Time, true); err == nil {
		err = c.call(ctx, protocol.RouteCancelRun, &protocol.CancelRun{Hold: hold}, &changed)
	}
	return changed, err
}

// understood leaves out the hints that the coordinator of the last probe would refuse.
func (c *Client) understood(request protocol.Acquire) *protocol.Acquire {
	if !c.answer.Load().Features.Has(protocol.Time) {
		request.Brief, request.Heeds = false, false
	}
	return &request
}
