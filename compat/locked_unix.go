//go:build unix

package compat

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// isLocked tests for both kinds of OS lock. flock can only be tested by taking it, for a few microseconds.
func isLocked(fd int) bool {
	posix := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(uintptr(fd), testLock, &posix) == nil && posix.Type != unix.F_UNLCK {
		return true
	}
	// The second try tells a holder from another reader like this one.
	for range 2 {
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EBADF) {
			err = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) // NFS gives a reader no more
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			_ = unix.Flock(fd, unix.LOCK_UN)
			return false
		}
		time.Sleep(50 * time.Microsecond)
	}
	return true
}
