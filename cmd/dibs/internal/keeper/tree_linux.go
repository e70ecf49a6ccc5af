//go:build !portable

package keeper

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	subreaper  = true
	latestScan = time.Second
	everyChild = unix.WALL
)

func adoptOrphans() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot become the command's subreaper: %w", err)
	}
	return nil
}

// inUse is asked while we have a child, or the kernel would have said so. If /proc shows none, it is hiding one.
func (lifeline) inUse() bool { return true }

// unlock leaves the keeper its share of the lock, which shows its life across pid namespaces.
func (lifeline) unlock() {}

func (l lifeline) lostBy(p lease.Process) bool { return !holder.Holds(p, l.lockFD, l.record) }

func syncData(file *os.File) error { return unix.Fdatasync(int(file.Fd())) }
