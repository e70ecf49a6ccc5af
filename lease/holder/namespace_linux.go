package holder

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Localize turns an identity that a client reported into the one seen from
// here. peer is the client's pid as the kernel gave it, or 0 if it has none here.
// An identity that cannot be translated is returned in its own namespace.
func Localize(p lease.Process, peer lease.PID) lease.Process {
	// The client is connected, so this is its boot, whatever boot id its container shows it.
	p.Boot = here().boot
	if inOurNamespace(p) || peer == 0 {
		return p
	}
	depth := len(nestedPIDs(peer))
	namespace, _ := os.Readlink(procPath(peer, "ns/pid"))
	pids, _ := PIDs()
	for _, pid := range pids {
		s, err := readStat(pid)
		if err != nil {
			continue
		}
		// Only root can read another user's namespace link, so kinship has to do as well.
		if other, _ := os.Readlink(procPath(pid, "ns/pid")); pid != peer && s.parent != peer && (namespace == "" || other != namespace) {
			continue
		}
		if nested := nestedPIDs(pid); depth > 0 && len(nested) == depth && nested[depth-1] == strconv.Itoa(int(p.PID)) {
			return s.process()
		}
	}
	return p
}

// NamespaceBegan reports whether this process is in a container's pid namespace and, if so, since when. If that is not known, it says now.
func NamespaceBegan() (began time.Time, nested bool) {
	first, _ := Find(1)
	if start, ok := Started(first); ok {
		began = start.Latest.Add(tick)
	} else {
		began = time.Now()
	}
	return began, !seesEveryNamespace()
}

// Namesakes returns the processes that are known by this pid inside their containers.
func Namesakes(pid lease.PID) (found []lease.Process) {
	pids, _ := PIDs()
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
