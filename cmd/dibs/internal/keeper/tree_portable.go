//go:build darwin || (linux && portable)

package keeper

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// macOS gives an orphan to launchd, so the keeper looks more often, and asks the lifeline about what it cannot see.
const (
	subreaper  = false
	latestScan = 250 * time.Millisecond
	everyChild = 0
)

func adoptOrphans() error { return nil }

func (l lifeline) inUse() bool {
	locked, err := holder.Locked(l.record)
	return locked || err != nil
}

// unlock leaves the lock to the command's processes alone, so that inUse is about them.
func (l lifeline) unlock() { _ = unix.Close(l.lockFD) }

// lostBy cannot see another process's descriptors.
func (lifeline) lostBy(lease.Process) bool { return true }

func syncData(file *os.File) error { return file.Sync() }

// unchanged cannot tell: only a scan finds a process's children here.
func unchanged([]lease.Process, lease.Process) bool { return false }
