package client

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// ErrReleased is the cause of a Hold's context after Release.
var ErrReleased = errors.New("the hold was released")

// Hold is the calling process's ownership of some cards. It lasts until Release,
// or until the process and its children are gone.
type Hold struct {
	ID    lease.HoldID
	Cards []lease.Card

	remote bool
	client *Client
	ctx    context.Context
	end    context.CancelCauseFunc
}

// Hold waits for cards and holds them for the calling process. ctx governs only the wait.
func (c *Client) Hold(ctx context.Context, want protocol.Want) (*Hold, error) {
	grant, err := c.Acquire(ctx, protocol.Acquire{
		Want:    want,
		Kind:    lease.Reservation,
		Self:    true,
		Program: filepath.Base(os.Args[0]),
		Within:  lease.HoldID(os.Getenv(lease.HoldVariable)),
	}, nil)
	if err != nil {
		return nil, err
	}
	h := &Hold{ID: grant.Hold, Cards: grant.Cards, remote: grant.Remote, client: c}
	h.ctx, h.end = context.WithCancelCause(context.WithoutCancel(ctx))
	go c.Follow(h.ctx, h.ID, func(news protocol.News) {
		if news.Ended {
			h.end(errors.New(news.Message))
		}
	})
	return h, nil
}

// Context is done once the cards are no longer held: after Release, or when a
// person releases or forces the hold. A coordinator's crash does not end it.
func (h *Hold) Context() context.Context { return h.ctx }

// Environment returns the variables that confine a child process to the cards.
func (h *Hold) Environment() []lease.Variable {
	if h.remote {
		return lease.RemoteEnvironment(h.ID, h.Cards)
	}
	return lease.Environment(h.ID, h.Cards, false)
}

// Release gives the cards back. It may be called more than once.
func (h *Hold) Release(ctx context.Context) error {
	h.end(ErrReleased)
	return h.client.call(ctx, protocol.RouteWithdraw, &protocol.Withdraw{ID: h.ID}, &protocol.Envelope{})
}
