package holder

import (
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Start is when a process started by the wall clock. Tools that round the boot
// time down to a second, as ps and psutil do, give Earliest. Latest is exact to a tick.
type Start struct{ Earliest, Latest time.Time }

// These serve a pid that somebody else wrote down, with no exact identity beside it.

// Find returns whichever process has a pid now, and whether it lives.
func Find(pid lease.PID) (lease.Process, lease.Judgement) {
	s, _ := readStat(pid)
	s.pid = pid
	return s.process(), Judge(s.process())
}

// PIDs lists the processes that can be seen, and says whether those are all of this namespace's.
func PIDs() (pids []lease.PID, complete bool) {
	listed, err := list()
	for _, s := range listed {
		pids = append(pids, s.pid)
	}
	return pids, err == nil && seesProcessesOf("")
}

// ForeignShell returns a process of Git Bash, Cygwin or WSL that started before a time. Only Windows has them.
func ForeignShell(before time.Time) (lease.Process, bool) {
	if runtime.GOOS != "windows" {
		return lease.Process{}, false
	}
	listed, _ := list()
	for _, s := range listed {
		if started, ok := Started(s.process()); ok && started.Earliest.Before(before) &&
			slices.Contains([]string{"bash.exe", "sh.exe", "zsh.exe", "wsl.exe", "wslhost.exe"}, strings.ToLower(s.program)) {
			return s.process(), true
		}
	}
	return lease.Process{}, false
}
