package holder

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// countsChildren says that cpuTime takes in the children that a process has waited for.
const countsChildren = true

func cpuTime(pid lease.PID) (time.Duration, error) {
	// Linux counts in this unit whatever its own tick is.
	const tick = 10 * time.Millisecond
	const firstTime, times = 11, 4
	data, err := os.ReadFile(procPath(pid, "stat"))
	if err != nil {
		return 0, err
	}
	fields := bytes.Fields(data[bytes.LastIndexByte(data, ')')+1:])
	if len(fields) < firstTime+times {
		return 0, fmt.Errorf("cannot parse %s", procPath(pid, "stat"))
	}
	var user, system, childUser, childSystem int64
	_, err = fmt.Sscan(string(bytes.Join(fields[firstTime:], []byte(" "))), &user, &system, &childUser, &childSystem)
	return time.Duration(user+system+childUser+childSystem) * tick, err
}
