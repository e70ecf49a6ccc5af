package cli

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper"
)

var errKeeperKilled = errors.New("the keeper was killed while this run waited, so nothing was started")

// Interruptible returns a context that a signal ends, as does the closing of
// keeperGone. stop leaves later signals to the caller, and returns the interruption if there was one.
func Interruptible(parent context.Context, signals <-chan os.Signal, keeperGone <-chan struct{}) (ctx context.Context, stop func() error) {
	ctx, cancel := context.WithCancel(parent)
	result := make(chan error, 1)
	go func() {
		defer cancel()
		result <- awaitInterruption(ctx, signals, keeperGone)
	}()
	return ctx, func() error {
		cancel()
		if err := <-result; !errors.Is(err, errKeeperKilled) {
			return err
		}
		// Ctrl-C reaches the keeper too, and it may have been quicker.
		select {
		case sig := <-signals:
			return killedBy(sig)
		case <-time.After(time.Second / 4):
			return errKeeperKilled
		}
	}
}

func awaitInterruption(ctx context.Context, signals <-chan os.Signal, keeperGone <-chan struct{}) error {
	for {
		select {
		case sig := <-signals:
			if keeper.Ends(sig) {
				return killedBy(sig)
			}
		case <-keeperGone:
			return errKeeperKilled
		case <-ctx.Done():
			return nil
		}
	}
}

func killedBy(sig os.Signal) error {
	n, _ := sig.(syscall.Signal)
	return ExitError{Code: keeper.ExitSignal + int(n)}
}
