package keeper

import (
	"os"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// The Job Object has every process of the tree, so none is hidden and there is no lock to ask.
const (
	subreaper  = false
	latestScan = 250 * time.Millisecond
)

func adoptOrphans() error                  { return nil }
func (lifeline) inUse() bool               { return false }
func (lifeline) unlock()                   {}
func (lifeline) lostBy(lease.Process) bool { return false }

func syncData(file *os.File) error { return file.Sync() }

// unchanged cannot tell: only a scan finds a process's children here.
func unchanged([]lease.Process, lease.Process) bool { return false }
