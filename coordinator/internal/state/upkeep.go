package state

import (
	"context"
	"errors"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/lease/store"
)

// These run beside the passes and never take the lock, so a slow pass cannot let the lease lapse, nor a compaction hold up a pass.

// renewLease ends the connection if the store does not answer.
func (b *Box) renewLease(ctx context.Context, conn *lab.Conn, s *store.Store) {
	for ctx.Err() == nil {
		switch err := s.Renew(ctx); {
		case err == nil, ctx.Err() != nil:
		case errors.Is(err, store.ErrUnreachable):
			conn.Close()
		default:
			b.Log.Warn("cannot renew the lease", "error", err)
		}
		Sleep(ctx, min(conn.Options.TTL/4, time.Second))
	}
}

func (b *Box) maintain(ctx context.Context, s *store.Store) {
	var logged string
	for ctx.Err() == nil {
		if err := s.Maintain(ctx); err != nil && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			b.Log.Warn("store upkeep failed", "error", err)
		}
		Sleep(ctx, time.Second)
	}
}
