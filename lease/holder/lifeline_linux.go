package holder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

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
		lock, err = os.Open(path)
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

// Holds reports whether the process has the lifeline open as descriptor fd.
func Holds(p lease.Process, fd int, lifeline *os.File) bool {
	theirs, err1 := os.Stat(procPath(p.PID, "fd/"+strconv.Itoa(fd)))
	ours, err2 := lifeline.Stat()
	return err1 == nil && err2 == nil && os.SameFile(theirs, ours)
}

// Spent reports whether a lifeline that belongs to no known hold can be removed.
// A new one is unlocked for a moment, so age has to stand in where there is no record of an end.
func Spent(dir string, id lease.HoldID) bool {
	line, _ := readLifeline(dir, lease.Hold{Request: lease.Request{ID: id}})
	info, err := os.Lstat(LifelinePath(dir, id))
	return !line.Ended.IsZero() || err == nil && !line.locked && time.Since(info.ModTime()) > time.Minute
}

type lifeline struct {
	Record
	locked bool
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

	// A shared lock, so that two readers at once do not take each other for the holder.
	err = unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	l := lifeline{locked: errors.Is(err, unix.EWOULDBLOCK)}
	if err != nil && !l.locked {
		return l, fmt.Errorf("cannot test the lock on %s: %w", file.Name(), err)
	}
	data, err := io.ReadAll(io.LimitReader(file, largestLifeline))
	if err == nil {
		err = json.Unmarshal(data, &l.Record)
	}
	if err == nil && l.Format != lifelineFormat {
		err = fmt.Errorf("unknown format %d", l.Format)
	}
	if err != nil {
		return lifeline{locked: l.locked}, fmt.Errorf("cannot read %s: %w", file.Name(), err)
	}
	return l, nil
}

// Inherited lists this process's descriptors, above stderr, that its children would inherit.
// One of them may be a lifeline, or a pipe whose reader waits for every writer to close it.
func Inherited() []int {
	var fds []int
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}
