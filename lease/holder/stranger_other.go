//go:build !linux

package holder

import (
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Find returns whichever process has a pid now, and whether it lives.
func Find(pid lease.PID) (lease.Process, lease.Judgement) {
	p, _ := Identify(pid)
	p.PID = pid
	return p, Judge(p)
}

// Booted returns the zero time: a start time here does not depend on it.
func Booted() time.Time { return time.Time{} }

// Started returns when a process started.
func Started(p lease.Process) (Start, bool) {
	at := time.UnixMilli(int64(p.Start))
	return Start{Earliest: at, Latest: at}, p.Start != 0
}

// NamespaceBegan reports that this system has no pid namespaces.
func NamespaceBegan() (began time.Time, nested bool) { return time.Time{}, false }

// PIDs says that the processes cannot all be listed.
func PIDs() (pids []lease.PID, complete bool) { return nil, false }

// Namesakes returns none: this system has no pid namespaces.
func Namesakes(lease.PID) []lease.Process { return nil }

// InWSL is true only of Linux.
func InWSL() bool { return false }
