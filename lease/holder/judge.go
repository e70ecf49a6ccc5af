package holder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// vantage is where this process looks at others from.
type vantage struct{ boot, namespace string }

var errMisplaced = errors.New("/proc does not show this pid namespace")

// stat is what dibs uses of a process.
type stat struct {
	pid, parent lease.PID
	// start is in the system's own unit: ticks since boot on Linux, microseconds on macOS, and a FILETIME on Windows.
	start           uint64
	stopped, exited bool
	// detached is true of every process that could be a detached coordinator or a job's keeper, and of few others.
	detached bool
	// program is a name that any user may know, off Linux. It can be empty or cut short.
	program string
	// inode is that of its folder in /proc, as list gives it on Linux.
	inode uint64
}

// listing tells a listed process from an earlier one with its pid, without reading it. It is zero if it cannot.
type listing uint64

func (s stat) listing() listing { return listing(cmp.Or(s.start, s.inode)) }

func (s stat) process() lease.Process {
	return lease.Process{Boot: here().boot, Namespace: here().namespace, PID: s.pid, Start: s.start}
}

// Identify returns the identity of a live process. Where the system hides the
// process, the identity has no start token, and can prove death but not life.
func Identify(pid lease.PID) (lease.Process, error) {
	if err := checkPID(pid); err != nil {
		return lease.Process{}, err
	}
	s, err := readStat(pid)
	if err == nil && s.exited || gone(pid) {
		return lease.Process{}, fmt.Errorf("pid %d is not running", pid)
	}
	s.pid = pid
	return s.process(), nil
}

func earlierBoot(p lease.Process) bool {
	return p.Boot != "" && here().boot != "" && p.Boot != here().boot
}

func inOurNamespace(p lease.Process) bool {
	return p.Namespace != "" && p.Namespace == here().namespace && p.Boot == here().boot
}

// Judge says whether one process of this box still lives.
func Judge(p lease.Process) lease.Judgement {
	if checkPID(p.PID) != nil {
		return lease.Undecidable.Because("it names no process")
	}
	if earlierBoot(p) {
		return lease.Dead.Because("the box has restarted since pid %d ran", p.PID)
	}
	if !inOurNamespace(p) {
		return lease.Undecidable.Because("pid %d belongs to another pid namespace", p.PID)
	}
	switch s, err := readStat(p.PID); {
	case gone(p.PID):
		return lease.Dead.Because("pid %d is gone", p.PID)
	case err != nil:
		return lease.Undecidable.Because("pid %d exists, but cannot be inspected: %v", p.PID, err)
	case p.Start != 0 && s.start != p.Start:
		return lease.Dead.Because("pid %d now belongs to another process", p.PID)
	case s.exited:
		return lease.Dead.Because("pid %d has exited", p.PID)
	case p.Start == 0:
		return lease.Undecidable.Because("pid %d exists, but its start was never recorded", p.PID)
	default:
		return lease.Alive.Because("pid %d is running", p.PID)
	}
}

// Stopped reports whether the process is known to be suspended, as by Ctrl-Z.
func Stopped(p lease.Process) bool {
	if !inOurNamespace(p) {
		return false
	}
	s, err := readStat(p.PID)
	return err == nil && s.start == p.Start && s.stopped
}

// Lineage lists a process and its ancestors, nearest first, as far as they can be seen.
func Lineage(pid lease.PID) []lease.Process {
	var line []lease.Process
	for pid > 0 {
		s, err := readStat(pid)
		if err != nil || len(line) > 0 && s.start > line[len(line)-1].Start {
			break
		}
		line, pid = append(line, s.process()), s.parent
	}
	return line
}

// AwaitExit returns true once the process has exited, and false once ctx is
// done. For a process that it cannot watch, only the latter happens.
func AwaitExit(ctx context.Context, p lease.Process) bool {
	if !inOurNamespace(p) {
		<-ctx.Done()
		return false
	}
	if awaitExit(ctx, p) {
		return true
	}
	// The kernel would not tell us: Linux before 5.3, a sandbox, or another account's process on Windows.
	for ctx.Err() == nil {
		if Judge(p).Verdict == lease.Dead {
			return true
		}
		select {
		case <-ctx.Done():
		case <-time.After(25 * time.Millisecond):
		}
	}
	return false
}
