//go:build !portable

package holder

import (
	"fmt"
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
func Mark(hold, _ lease.HoldID) error {
	_ = setLockLimit(limitMark(hold)) // under a lowered hard limit, the other marks remain
	return nil
}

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

// adoptionLimit is made from the process, not the hold, so that two reservations for one process agree on it.
func adoptionLimit(p lease.Process) uint64 { return 1<<61 | (p.Start<<22|uint64(p.PID))&(1<<60-1) }

// MarkAdopted marks a running process and its children, where the caller is allowed
// to. What they start from now on is then found even if it is orphaned at once.
func MarkAdopted(root lease.Process) {
	living, _ := newTree(root).Scan()
	for _, p := range living {
		var limit unix.Rlimit
		// The mark of a run that it is part of matters more.
		if unix.Prlimit(int(p.PID), unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur>>60 != 1 {
			limit.Cur = min(adoptionLimit(root), limit.Max)
			_ = unix.Prlimit(int(p.PID), unix.RLIMIT_LOCKS, &limit, nil)
		}
	}
}

func hasLimit(pid lease.PID, want uint64) bool {
	limit := procLine(pid, "limits", "Max file locks")
	return len(limit) > 0 && limit[0] == strconv.FormatUint(want, 10)
}

// keeperMark is nil: a keeper is its command's subreaper, and so the ancestor of its whole tree.
func keeperMark(lease.HoldID) mark { return nil }

func holdMark(id lease.HoldID) mark {
	return func(pid lease.PID) bool { return hasLimit(pid, limitMark(id)) || hasHoldVariable(pid, id) }
}

func adoptionMark(root lease.Process) mark {
	return func(pid lease.PID) bool { return hasLimit(pid, adoptionLimit(root)) }
}

func readsMarksOf(lease.UserID) bool { return true }

func concealedBeside(lease.Process, lease.HoldID) func(stat) bool { return nil }
