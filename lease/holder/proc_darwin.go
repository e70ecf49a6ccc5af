package holder

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

var here = sync.OnceValue(func() vantage {
	// Unlike the boot time, this does not move with the clock or with sleep.
	boot, _ := unix.Sysctl("kern.bootsessionuuid")
	return vantage{boot: boot, namespace: "darwin"}
})

func statOf(k *unix.KinfoProc) stat {
	const stopped, zombie, sessionLeader = 4, 5, 2 // SSTOP and SZOMB of sys/proc.h, and EPROC_SLEADER of sys/sysctl.h
	return stat{
		pid: lease.PID(k.Proc.P_pid), parent: lease.PID(k.Eproc.Ppid), start: uint64(k.Proc.P_starttime.Nano() / 1000),
		program: unix.ByteSliceToString(k.Proc.P_comm[:]),
		stopped: k.Proc.P_stat == stopped, exited: k.Proc.P_stat == zombie, detached: k.Eproc.Flag&sessionLeader != 0,
	}
}

func readStat(pid lease.PID) (stat, error) {
	k, err := unix.SysctlKinfoProc("kern.proc.pid", int(pid))
	if err != nil {
		return stat{}, err
	}
	return statOf(k), nil
}

func list() ([]stat, error) {
	all, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	listed := make([]stat, len(all))
	for i := range all {
		listed[i] = statOf(&all[i])
	}
	return listed, err
}

func awaitExit(ctx context.Context, p lease.Process) bool {
	queue, err := unix.Kqueue()
	if err != nil {
		return false
	}
	defer unix.Close(queue)
	events := []unix.Kevent_t{{Ident: uint64(p.PID), Filter: unix.EVFILT_PROC, Flags: unix.EV_ADD, Fflags: unix.NOTE_EXIT}}
	// Judged after the watch is set, so that the watch is on this very process.
	if _, err := unix.Kevent(queue, events, nil, nil); err != nil || Judge(p).Verdict != lease.Alive {
		return false
	}
	for slice := unix.NsecToTimespec(int64(100 * time.Millisecond)); ctx.Err() == nil; {
		if n, err := unix.Kevent(queue, nil, events, &slice); n > 0 || err != nil && !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
	return false
}

// Booted returns when the box booted, by the wall clock. It moves when that clock is stepped.
func Booted() time.Time {
	booted, err := unix.SysctlTimeval("kern.boottime")
	if err != nil {
		return time.Time{}
	}
	return time.Unix(booted.Unix())
}

// Started returns when a process started.
func Started(p lease.Process) (Start, bool) {
	at := time.UnixMicro(int64(p.Start))
	return Start{Earliest: at, Latest: at}, p.Start != 0
}

const descriptorFolder = "/dev/fd"

// Owner returns the real user of a process.
func Owner(pid lease.PID) (lease.UserID, error) {
	// Not gopsutil's Uids, which has only the effective one here.
	k, err := unix.SysctlKinfoProc("kern.proc.pid", int(pid))
	if err != nil {
		return "", fmt.Errorf("cannot read the user of pid %d: %w", pid, err)
	}
	return lease.UserID(strconv.FormatUint(uint64(k.Eproc.Pcred.P_ruid), 10)), nil
}
