package keeper

import (
	"fmt"
	"os"
	"strings"

	"github.com/dibs-gpu/dibs/lease"
)

// procNumber is zero if the file or the line is not there.
func procNumber(path, label string) (number int) {
	data, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(data), "\n"+label)
	_, _ = fmt.Sscan(rest, &number)
	return number
}

func memoryKills() int { return procNumber("/proc/vmstat", "oom_kill ") }

// memoryOf counts once the pages that processes share, as a data loader's workers do.
func memoryOf(tree []lease.Process) lease.MiB {
	var kib int
	for _, p := range tree {
		kib += procNumber(fmt.Sprintf("/proc/%d/smaps_rollup", p.PID), "Pss:")
	}
	return lease.MiB(kib >> 10)
}
