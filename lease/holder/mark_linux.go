package holder

import (
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// A hold marks its processes twice: in the environment, and in the soft limit
// on file locks. Linux has not enforced that limit since 2.4. It is inherited
// through setsid, closed descriptors and a cleared environment, and any user can
// read it. It is set far above any real limit.
func limitMark(id lease.HoldID) uint64 {
	n, _ := strconv.ParseUint(string(id), 16, 48)
	return 1<<60 | n
}

// Mark makes the processes that this one starts from now on recognisable as the hold's.
func Mark(id lease.HoldID) error { return setLockLimit(limitMark(id)) }

// Unmark takes the mark off this process, so that what it starts belongs to no hold.
func Unmark() error { return setLockLimit(unix.RLIM_INFINITY) }

func setLockLimit(soft uint64) error {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit)
	if err == nil {
		limit.Cur = min(soft, limit.Max)
		err = unix.Setrlimit(unix.RLIMIT_LOCKS, &limit)
	}
	if err != nil {
		return fmt.Errorf("cannot set the limit on file locks: %w", err)
	}
	return nil
}

// Marked reports whether a process carries either mark of a hold.
func Marked(pid lease.PID, id lease.HoldID) bool {
	if limit := procLine(pid, "limits", "Max file locks"); len(limit) > 0 && limit[0] == strconv.FormatUint(limitMark(id), 10) {
		return true
	}
	return hasVariable(pid, lease.HoldVariable+"="+string(id))
}

func hasVariable(pid lease.PID, assignment string) bool {
	p, err := open(pid)
	if err != nil {
		return false
	}
	env, _ := p.Environ()
	return slices.Contains(env, assignment)
}
