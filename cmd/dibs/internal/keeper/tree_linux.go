//go:build !portable

package keeper

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	subreaper  = true
	latestScan = time.Second
	everyChild = unix.WALL
)

func adoptOrphans() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot become the command's subreaper: %w", err)
	}
	return nil
}

// inUse is asked while we have a child, or the kernel would have said so. If /proc shows none, it is hiding one.
func (lifeline) inUse() bool { return true }

// unlock leaves the keeper its share of the lock, which shows its life across pid namespaces.
func (lifeline) unlock() {}

func (l lifeline) lostBy(p lease.Process) bool { return !holder.Holds(p, l.lockFD, l.record) }

func syncData(file *os.File) error { return unix.Fdatasync(int(file.Fd())) }

// unchanged reports whether the children of this process and of those in tree are exactly tree, which command is of.
// A kernel that lists no children, or a tree with so many threads that a scan is quicker, leaves that in doubt.
func unchanged(tree []lease.Process, command lease.Process) bool {
	const mostThreads = 64
	// Orphans go to the first thread. The command is the child of whichever one started it.
	threads, found := []string{fmt.Sprintf("/proc/%d/task/%[1]d", os.Getpid())}, map[lease.PID]bool{command.PID: true}
	for _, p := range tree {
		tasks := fmt.Sprintf("/proc/%d/task/", p.PID)
		entries, ok := readOnce(tasks, unix.Getdents)
		_, _, names := unix.ParseDirent(entries, -1, nil)
		if !ok || len(threads)+len(names) > mostThreads {
			return false
		}
		for _, name := range names {
			threads = append(threads, tasks+name)
		}
	}
	for _, thread := range threads {
		children, ok := readOnce(thread+"/children", unix.Read)
		if !ok {
			return false
		}
		for word := range bytes.FieldsSeq(children) {
			pid, _ := strconv.Atoi(string(word)) // one that is no number is nobody's
			found[lease.PID(pid)] = true
		}
	}
	return len(found) == len(tree) && !slices.ContainsFunc(tree, func(p lease.Process) bool { return !found[p.PID] })
}

// readOnce takes three system calls where package os takes ten, and every keeper does this every second. It fails on what may not have fitted.
func readOnce(path string, read func(int, []byte) (int, error)) (data []byte, ok bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false
	}
	defer unix.Close(fd)
	n, err := read(fd, procBuffer[:])
	return procBuffer[:max(n, 0)], err == nil && n < len(procBuffer)/2
}

// procBuffer is the one supervisor's.
var procBuffer [8 << 10]byte
