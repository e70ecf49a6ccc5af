package holder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// Identify returns the identity of a live process. Where /proc hides the
// process, the identity has no start token, and can prove death but not life.
func Identify(pid lease.PID) (lease.Process, error) {
	if _, err := open(pid); err != nil {
		return lease.Process{}, err
	}
	s, err := readStat(pid)
	if err == nil && s.exited() || gone(pid) {
		return lease.Process{}, fmt.Errorf("pid %d is not running", pid)
	}
	s.pid = pid
	return s.process(), nil
}

// Signal 0, not /proc: under hidepid a live process of another user has no /proc entry.
func gone(pid lease.PID) bool { return errors.Is(unix.Kill(int(pid), 0), unix.ESRCH) }

func earlierBoot(p lease.Process) bool {
	return p.Boot != "" && here().boot != "" && p.Boot != here().boot
}

func inOurNamespace(p lease.Process) bool {
	return p.Namespace != "" && p.Namespace == here().namespace && p.Boot == here().boot
}

// Judge says whether one process of this box still lives.
func Judge(p lease.Process) lease.Judgement {
	if _, err := open(p.PID); err != nil {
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
	case s.exited():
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
	return err == nil && s.start == p.Start && s.state == 'T'
}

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
	pids, _ := listPIDs()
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

// Signal sends sig to exactly that process, and never to one that has recycled its pid.
func Signal(p lease.Process, sig syscall.Signal) error {
	// FindProcess pins the process with a pidfd, so the check below still holds when the signal is sent.
	pinned, err := os.FindProcess(int(p.PID))
	if err != nil {
		return err
	}
	defer func() { _ = pinned.Release() }()
	if Judge(p).Verdict != lease.Alive {
		return os.ErrProcessDone
	}
	return pinned.Signal(sig)
}

// AwaitExit returns true once the process has exited, and false once ctx is
// done. For a process that it cannot watch, only the latter happens.
func AwaitExit(ctx context.Context, p lease.Process) bool {
	if !inOurNamespace(p) {
		<-ctx.Done()
		return false
	}
	fd, err := unix.PidfdOpen(int(p.PID), 0)
	if err != nil {
		return pollExit(ctx, p)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return pollExit(ctx, p)
	}
	file := os.NewFile(uintptr(fd), "pidfd")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Now()) })()
	conn, err := file.SyscallConn()
	if err == nil {
		err = conn.Read(func(fd uintptr) bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return n > 0 || Judge(p).Verdict == lease.Dead
		})
	}
	return err == nil || pollExit(ctx, p)
}

// pollExit serves kernels before 5.3, and sandboxes that refuse pidfds.
func pollExit(ctx context.Context, p lease.Process) bool {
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
