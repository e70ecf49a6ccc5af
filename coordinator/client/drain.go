package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (c *Client) drainCall(ctx context.Context, route protocol.Route, q protocol.DrainQuery) (drain protocol.Drain, err error) {
	if err = c.connectFor(ctx, protocol.CardDrains, len(q.Cards) > 0 || q.Reason != ""); err == nil {
		err = c.call(ctx, route, &q, &drain)
	}
	return drain, err
}

func wholeBox(box string) protocol.DrainQuery {
	return protocol.DrainQuery{BoxQuery: protocol.BoxQuery{Box: box}}
}

// Drain stops new grants on a box, which is this one if the name is empty. It does not wait for the box to be idle.
func (c *Client) Drain(ctx context.Context, box string) (protocol.Drain, error) {
	return c.DrainCards(ctx, wholeBox(box))
}

// Resume undoes Drain.
func (c *Client) Resume(ctx context.Context, box string) (protocol.Drain, error) {
	return c.ResumeCards(ctx, wholeBox(box))
}

// DrainStatus says whether a box is draining, and what it is waiting for.
func (c *Client) DrainStatus(ctx context.Context, box string) (protocol.Drain, error) {
	return c.DrainCardsStatus(ctx, wholeBox(box))
}

// DrainCards is Drain with a reason, for some cards or, if the query names none, for their whole box.
func (c *Client) DrainCards(ctx context.Context, q protocol.DrainQuery) (protocol.Drain, error) {
	return c.drainCall(ctx, protocol.RouteDrain, q)
}

// ResumeCards undoes DrainCards. To resume a box leaves out the cards that were drained singly.
func (c *Client) ResumeCards(ctx context.Context, q protocol.DrainQuery) (protocol.Drain, error) {
	return c.drainCall(ctx, protocol.RouteResume, q)
}

// DrainCardsStatus is DrainStatus for DrainCards.
func (c *Client) DrainCardsStatus(ctx context.Context, q protocol.DrainQuery) (protocol.Drain, error) {
	return c.drainCall(ctx, protocol.RouteDrainStatus, q)
}
