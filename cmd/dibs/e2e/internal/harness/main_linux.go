package harness

import (
	"flag"
	"os"
	"syscall"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// systemPrograms has nothing to add on Linux.
func systemPrograms() map[string]func() { return nil }

// PoliteSignal is what a job notes when it is asked to end.
const PoliteSignal = "terminated"

var notedSignals = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1}

func dropDescriptors() {
	for _, fd := range holder.Inherited() {
		syscall.CloseOnExec(fd)
	}
}

// FaultSeed picks the schedule of each test that has random faults.
var FaultSeed = flag.Uint64("fault-seed", 1, "the seed of the schedule of faults")
