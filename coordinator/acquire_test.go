package coordinator

import (
	"context"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func TestGrantIsSentThoughTheCoordinatorStops(t *testing.T) {
	life, stop := context.WithCancelCause(t.Context())
	stop(errStopped)
	d := &daemon{life: life}
	// Of two ready cases, select takes either.
	for range 100 {
		w, sent := newWaiter(protocol.NewHoldID(), nil), 0
		w.outcome <- protocol.Update{Grant: &protocol.Grant{Hold: w.id}}
		if err := d.relay(life, w, func(protocol.Message) { sent++ }); err != nil || sent != 1 {
			t.Fatalf("%d updates were sent, and the error is %v; want the grant", sent, err)
		}
	}
}
