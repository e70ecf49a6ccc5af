//go:build unix

package holder

import (
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// Signal 0, not /proc: under hidepid a live process of another user has no /proc entry.
func gone(pid lease.PID) bool { return errors.Is(unix.Kill(int(pid), 0), unix.ESRCH) }

// Self returns the user whom this process acts as.
func Self() lease.UserID { return lease.UserID(strconv.Itoa(os.Geteuid())) }

// Boot names this boot of this machine.
func Boot() string { return here().boot }

// predatesBoot has nothing to add to the boot id.
func predatesBoot(lease.Process) bool { return false }

// Signal sends sig to exactly that process, and never to one that has recycled its pid.
func Signal(p lease.Process, sig syscall.Signal) error {
	// On Linux FindProcess pins the process with a pidfd, so the check below still holds when the signal is sent.
	pinned, err := os.FindProcess(int(p.PID))
	if err != nil {
		return err
	}
	defer func() { _ = pinned.Release() }()
	if Judge(p).Verdict != lease.Alive {
		return os.ErrProcessDone
	}
	return pinned.Signal(sig)
}
