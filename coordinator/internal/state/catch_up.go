package state

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/lease/store"
)

// CatchUp returns once the state has every change that any box made before the call, or with the outage that prevents it.
func (b *Box) CatchUp(ctx context.Context) error {
	deadline := time.Now().Add(OutagePatience)
	for {
		var conn *lab.Conn
		var s *store.Store
		var lost error
		err := b.Await(ctx, time.Until(deadline), func(v *View) bool {
			conn, s, lost = v.conn, v.store, v.Lost()
			return v.Outage == nil || v.Outage.Confirmed
		})
		if err != nil || lost != nil || !b.link.Shared() {
			return errors.Join(err, lost)
		}
		pulsing, cancel := context.WithTimeout(ctx, max(time.Until(deadline), 500*time.Millisecond))
		err = b.pulse(pulsing, conn, s)
		cancel()
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// Steadily catches up and then acts, and does both again if the connection is lost meanwhile.
// That happens at each election, and is no reason to fail a command. act must be safe to repeat.
func (b *Box) Steadily(ctx context.Context, act func() error) error {
	const mostTries = 4
	for try := 1; ; try++ {
		if err := b.CatchUp(ctx); err != nil {
			return err
		}
		err := act()
		if !errors.Is(err, store.ErrUnreachable) {
			return err
		}
		if try == mostTries {
			return Unreachable(err)
		}
	}
}

// AwaitStore waits until the coordinator works with the store that its link has moved it to.
func (b *Box) AwaitStore(ctx context.Context) error {
	var lost error
	err := b.Await(ctx, 20*time.Second, func(v *View) bool {
		lost = cmp.Or(v.Lost(), v.Trouble)
		return v.Outage == nil && v.recovered > 0
	})
	return errors.Join(err, lost)
}
