//go:build !linux

package keeper

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/dibs-gpu/dibs/lease"
)

var errUnsupported = fmt.Errorf("a command's process tree cannot be followed on %s: %w", runtime.GOOS, errors.ErrUnsupported)

// Keeper is the wrapper's handle on its keeper. This system has none.
type Keeper struct {
	Process lease.Process
}

// Spawn refuses: a hold that cannot follow its tree would be unsafe.
func Spawn(string, lease.HoldID, []string) (*Keeper, error) { return nil, errUnsupported }

// Signals returns a channel on which nothing arrives.
func Signals() <-chan os.Signal { return nil }

// Ends reports whether a signal asks a process to end.
func Ends(os.Signal) bool { return true }

// Gone returns a channel on which nothing arrives.
func (*Keeper) Gone() <-chan struct{} { return nil }

// Run reports a failure.
func (*Keeper) Run(Start, <-chan os.Signal) Outcome {
	return Outcome{Code: 1, Failure: errUnsupported.Error()}
}

// Dismiss has nothing to end.
func (*Keeper) Dismiss() {}

// Wait has nothing to wait for.
func (*Keeper) Wait() {}

// Exit ends this process.
func Exit(code int) { os.Exit(code) }

// Umask returns the usual one.
func Umask() int { return 0o022 }
