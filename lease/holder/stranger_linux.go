package holder

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// These serve a pid that somebody else wrote down, with no exact identity beside it.

// Find returns whichever process has a pid now, and whether it lives.
func Find(pid lease.PID) (lease.Process, lease.Judgement) {
	s, _ := readStat(pid)
	s.pid = pid
	return s.process(), Judge(s.process())
}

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

// NamespaceBegan reports whether this process is in a container's pid namespace and, if so, since when. If that is not known, it says now.
func NamespaceBegan() (began time.Time, nested bool) {
	first, _ := Find(1)
	if start, ok := Started(first); ok {
		began = start.Latest.Add(tick)
	} else {
		began = time.Now()
	}
	return began, !strings.HasPrefix(here().namespace, hostNamespace)
}

// PIDs lists the processes that can be seen, and says whether those are all of this namespace's.
func PIDs() (pids []lease.PID, complete bool) {
	pids, err := listPIDs()
	return pids, err == nil && seesProcessesOf("")
}

// Namesakes returns the processes that are known by this pid inside their containers.
func Namesakes(pid lease.PID) (found []lease.Process) {
	pids, _ := listPIDs()
	for _, outer := range pids {
		if nested := nestedPIDs(outer); len(nested) > 1 && nested[len(nested)-1] == strconv.Itoa(int(pid)) {
			if p, judgement := Find(outer); judgement.Verdict == lease.Alive {
				found = append(found, p)
			}
		}
	}
	return found
}

// InWSL reports whether this Linux runs under Windows, which has pids of its own and lets its clock drift.
func InWSL() bool { return inWSL() }

var inWSL = sync.OnceValue(func() bool {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return strings.Contains(strings.ToLower(string(release)), "microsoft")
})
