package keeper

import (
	"errors"
	"runtime"
	"sync"
)

// shortage is a failure to start a command that is no fault of the command's, and passes.
type shortage struct{ error }

func (s shortage) Unwrap() error { return s.error }

func isShortage(err error) bool { return errors.As(err, new(shortage)) }

// ReserveThreads makes so many threads now, which Go then keeps. It ends a process that cannot make one when it needs one, as at a limit on tasks.
func ReserveThreads(n int) {
	var taken sync.WaitGroup
	taken.Add(n)
	for range n {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			taken.Done()
			taken.Wait()
		}()
	}
	taken.Wait()
}
