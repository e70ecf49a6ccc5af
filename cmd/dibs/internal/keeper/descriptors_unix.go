//go:build unix

package keeper

import (
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease/holder"
)

func (k *Keeper) spawn(self string, lock *os.File, argv []string) (*os.Process, error) {
	pair, err := holder.SocketPair()
	if err == nil {
		err = errors.Join(unix.SetNonblock(pair[0], true), unix.SetNonblock(pair[1], true))
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	k.link = socketLink(pair[0])

	// The three go at free, high numbers. The caller's own descriptors then reach
	// the command unmoved, and a script's "exec 3>log" does not close the lock.
	args := []string{self, keepArgument}
	for _, fd := range []uintptr{uintptr(pair[1]), k.line.record.Fd(), lock.Fd()} {
		if k.line.lockFD, err = unix.FcntlInt(fd, unix.F_DUPFD, highDescriptor()); err != nil {
			return nil, err
		}
		defer unix.Close(k.line.lockFD)
		args = append(args, strconv.Itoa(k.line.lockFD))
	}
	pid, err := syscall.ForkExec(self, append(args, argv...), &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		return nil, err
	}
	return os.FindProcess(pid)
}

func socketLink(fd int) link {
	socket := os.NewFile(uintptr(fd), "link")
	return link{in: socket, out: socket}
}

func highDescriptor() int {
	limit := unix.Rlimit{Cur: 200}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(100, limit.Cur/2))
}

func isOpen(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && fd > 2
}

// inheritRun takes the descriptors of the link, the record and the lock from the front of args.
func inheritRun(args []string) (wrapper link, line lifeline, argv []string, ok bool) {
	var fds [3]int
	for i := range fds {
		if len(args) > len(fds) {
			fds[i], _ = strconv.Atoi(args[i])
		}
		if !isOpen(fds[i]) {
			return wrapper, line, nil, false
		}
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return socketLink(fds[0]), lifeline{record: os.NewFile(uintptr(fds[1]), "lifeline"), lockFD: fds[2]}, args[len(fds):], true
}

func inheritJob(args []string) (coordinator link, line lifeline, result *os.File, ok bool) {
	// As for a run, the lock goes at a high number, where a script's "exec 5>log" does not close it.
	lockFD, err := unix.FcntlInt(holder.LockFD, unix.F_DUPFD, highDescriptor())
	if err != nil || !isOpen(holder.ResultFD) || len(args) > 0 {
		return coordinator, line, nil, false
	}
	_ = unix.Close(holder.LockFD)
	for _, fd := range holder.Inherited() {
		if fd != lockFD {
			syscall.CloseOnExec(fd)
		}
	}
	_ = os.WriteFile("/proc/self/comm", []byte("dibs"), 0) // on Linux it was started as /proc/self/exe
	return socketLink(holder.LinkFD), lifeline{record: os.NewFile(holder.RecordFD, "lifeline"), lockFD: lockFD}, os.NewFile(holder.ResultFD, "result"), true
}

// letGo drops all that the keeper shares with its caller, so that no pipe or mount waits for it.
func (l lifeline) letGo() {
	for _, fd := range holder.Inherited() {
		if fd != l.lockFD {
			_ = unix.Close(fd)
		}
	}
	l.unlock()
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	for fd := range 3 {
		if err != nil || unix.Dup2(null, fd) != nil {
			_ = unix.Close(fd)
		}
	}
	_ = os.Chdir("/")
}
