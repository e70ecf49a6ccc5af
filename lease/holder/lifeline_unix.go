//go:build unix

package holder

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// CreateLifeline makes a hold's lifeline. The record is written through
// record. lock is read-only and holds the lock, for the tree to inherit.
func CreateLifeline(dir string, id lease.HoldID) (record, lock *os.File, err error) {
	path := LifelinePath(dir, id)
	if record, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err != nil {
		return nil, nil, fmt.Errorf("cannot create a lifeline: %w", err)
	}
	// Whatever the umask, another user's coordinator has to read it.
	if err = errors.Join(record.Chmod(0o644), Record{}.Write(record)); err == nil {
		lock, err = reopen(record)
	}
	if err == nil {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		_, _, _ = record.Close(), lock.Close(), os.Remove(path)
		return nil, nil, fmt.Errorf("cannot create a lifeline: %w", err)
	}
	return record, lock, nil
}

// reopen opens a file again for reading. The owner of its folder could have put another in its place, which root would then hand to a job.
func reopen(file *os.File) (*os.File, error) {
	again, err := os.OpenFile(file.Name(), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	was, err1 := file.Stat()
	is, err2 := again.Stat()
	if err1 != nil || err2 != nil || !os.SameFile(was, is) {
		return nil, errors.Join(fmt.Errorf("%s has been replaced", file.Name()), again.Close())
	}
	return again, nil
}

// readLifeline may find the lock held even when it returns an error for the record.
func readLifeline(dir string, h lease.Hold) (lifeline, error) {
	// The folder is open to every user, so the name could be a link or a FIFO.
	file, err := os.OpenFile(LifelinePath(dir, h.ID), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return lifeline{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return lifeline{}, err
	}
	if sys, ok := info.Sys().(*syscall.Stat_t); !ok || !info.Mode().IsRegular() || h.User.ID != "" && strconv.Itoa(int(sys.Uid)) != string(h.User.ID) {
		return lifeline{}, fmt.Errorf("%s is not the holder's file", file.Name())
	}

	locked, err := Locked(file)
	if err != nil {
		return lifeline{}, fmt.Errorf("cannot test the lock on %s: %w", file.Name(), err)
	}
	record, err := readRecord(file)
	return lifeline{Record: record, locked: locked}, err
}

// Locked reports whether any process holds the lock on an open lifeline.
func Locked(lifeline *os.File) (bool, error) {
	// A shared lock, so that two readers at once do not take each other for the holder.
	if err := unix.Flock(int(lifeline.Fd()), unix.LOCK_SH|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return false, err
	}
	return true, nil
}

// Inherited lists this process's descriptors, above stderr, that its children would inherit.
// One of them may be a lifeline, or a pipe whose reader waits for every writer to close it.
func Inherited() []int {
	var fds []int
	// Only the names: on macOS, ReadDir stops at a descriptor that it cannot stat.
	folder, _ := os.Open(descriptorFolder)
	defer folder.Close()
	names, _ := folder.Readdirnames(-1)
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

// SocketPair returns two connected sockets that no child inherits by itself.
func SocketPair() (pair [2]int, err error) {
	// macOS cannot make them so in one step.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if pair, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0); err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	return pair, err
}
