package holds

import (
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func TestGrantIsSentThoughTheCoordinatorStops(t *testing.T) {
	box := state.New(state.Options{})
	box.Stop(state.ErrStopped)
	m := &Manager{box: box}
	// Of two ready cases, select takes either.
	for range 100 {
		w, sent := newWaiter(protocol.NewHoldID(), nil), 0
		w.outcome <- protocol.Update{Grant: &protocol.Grant{Hold: w.id}}
		if err := m.relay(box.Life, w, func(protocol.Message) { sent++ }); err != nil || sent != 1 {
			t.Fatalf("%d updates were sent, and the error is %v; want the grant", sent, err)
		}
	}
}
