package client_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// A program holds a card for itself, and gives it back.
func Example() {
	home, stop := exampleBox()
	defer stop()

	ctx := context.Background()
	dibs := client.New(client.Options{Home: home}) // with no Home, it uses this machine's box
	defer dibs.Close()

	hold, err := dibs.Hold(ctx, protocol.Want{Lane: "judge", Note: "200 rows"})
	if err != nil {
		log.Panic(err)
	}
	// Do the work under hold.Context(), which ends if a person forces the hold.
	fmt.Println("got", hold.Cards[0].ID())

	_, err = dibs.Hold(ctx, protocol.Want{Lane: "bench", Wait: new(time.Duration(0))})
	fmt.Println("busy for others:", protocol.HasCode(err, protocol.Busy))

	if err := hold.Release(ctx); err != nil {
		log.Panic(err)
	}
	checked, err := dibs.Check(ctx, protocol.Check{})
	fmt.Println(checked.Answer, err)
	// Output:
	// got atlas/0
	// busy for others: true
	// free <nil>
}

// exampleBox serves one declared card from a temporary folder, so that the example needs no GPU and no installed dibs.
func exampleBox() (home string, stop func()) {
	home, err := os.MkdirTemp("", "dibs-example-")
	if err != nil {
		log.Panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		if err := coordinator.Serve(ctx, coordinator.Options{
			Config: config.Config{Home: home, Box: "atlas", Cards: 1, LeaseTTL: 10 * time.Second, QueueLimit: 10, KeepHistory: 10},
			Log:    slog.New(slog.DiscardHandler),
			Ready:  func() { close(ready) },
		}); err != nil {
			log.Panic(err)
		}
	}()
	<-ready
	return home, func() {
		cancel()
		<-done
		_ = os.RemoveAll(home)
	}
}
