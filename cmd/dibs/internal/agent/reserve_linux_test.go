package agent

import (
	"log/slog"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestAgentThatNeverComesBackLosesItsPlaceAndItsGrant(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	box := config.Config{Home: t.TempDir(), Box: "atlas", Cards: 1, LeaseTTL: time.Hour, QueueLimit: 10, KeepHistory: 10, StoreQuota: config.GiB}
	ready, stopped := make(chan struct{}), make(chan error, 1)
	go func() {
		stopped <- coordinator.Serve(t.Context(), coordinator.Options{Config: box, Log: slog.New(slog.DiscardHandler), Ready: func() { close(ready) }})
	}()
	select {
	case <-ready:
		t.Cleanup(func() { must(<-stopped) })
	case err := <-stopped:
		t.Fatal(err)
	}
	c := client.New(client.Options{Home: box.Home, NoAutostart: true})
	s := &session{Options: Options{Client: c}, life: t.Context(), linger: time.Millisecond}
	await := func(what string, holders, waiters int) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
			status, err := c.Status(t.Context())
			if must(err); len(status.Cards[0].Holders) == holders && len(status.Queue) == waiters {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("gave up waiting until %s: %+v", what, status)
			}
		}
	}
	acquire := protocol.Acquire{Want: protocol.Want{Lane: "first"}, Kind: lease.Reservation, For: time.Hour}
	first := s.ask("", acquire)
	await("the first has the card", 1, 0)
	acquire.Lane = "second"
	second := s.ask("", acquire)
	await("the second waits", 1, 1)

	s.park(second)
	await("the place is given up", 1, 0)
	s.park(first)
	await("the card is given back", 0, 0)
}
