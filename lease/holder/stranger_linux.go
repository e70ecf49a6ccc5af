package holder

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// Booted returns when the box booted, by the wall clock. It moves when that clock is stepped.
func Booted() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	return time.Now().Round(0).Add(-time.Duration(uptime.Nano()))
}

// tick is the unit of /proc on every architecture that Go runs on. A start is rounded down to it.
const tick = 10 * time.Millisecond

// Started returns when a process of this pid namespace started.
func Started(p lease.Process) (Start, bool) {
	booted, age := Booted(), time.Duration(p.Start)*tick
	return Start{Earliest: booted.Truncate(time.Second).Add(age), Latest: booted.Add(age)}, p.Start != 0 && inOurNamespace(p)
}
