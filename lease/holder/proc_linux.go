package holder

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// hostNamespace is the pid namespace that contains all others. The kernel fixes its number.
const hostNamespace = "pid:[4026531836]"

var here = sync.OnceValue(func() vantage {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pids, _ := os.Readlink("/proc/self/ns/pid")
	// A time namespace shifts the start ticks that /proc shows, so it is part of the namespace too.
	clocks, _ := os.Readlink("/proc/self/ns/time")
	return vantage{
		boot:      strings.TrimSpace(string(boot)),
		namespace: strings.TrimSpace(pids + " " + clocks),
	}
})

func procIsOurs() bool {
	self, err := os.Readlink("/proc/self")
	return err == nil && self == strconv.Itoa(os.Getpid()) && len(nestedPIDs(lease.PID(os.Getpid()))) <= 1
}

func procPath(pid lease.PID, name string) string {
	return "/proc/" + strconv.Itoa(int(pid)) + "/" + name
}

// readStat parses the file that gopsutil reads too, which adds a boot time taken from the wall clock to the start ticks.
func readStat(pid lease.PID) (stat, error) {
	if misplaced() {
		return stat{}, errMisplaced
	}
	data, err := os.ReadFile(procPath(pid, "stat"))
	if err != nil {
		return stat{}, err
	}
	// The program's name comes first, in brackets, and may itself hold spaces and brackets.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(fields) < 20 {
		return stat{}, fmt.Errorf("cannot parse %s", procPath(pid, "stat"))
	}
	parent, err1 := strconv.Atoi(fields[1])
	session, err2 := strconv.Atoi(fields[3])
	threads, err3 := strconv.Atoi(fields[17])
	start, err4 := strconv.ParseUint(fields[19], 10, 64)
	state := fields[0][0]
	// A zombie has not exited if only its first thread has ended.
	s := stat{pid: pid, parent: lease.PID(parent), start: start, stopped: state == 'T', exited: (state == 'Z' || state == 'X') && threads <= 1, detached: session == int(pid)}
	return s, errors.Join(err1, err2, err3, err4)
}

// list gives no start, which costs a read for each process. It gives the inode instead: the kernel makes a new one when a pid is recycled.
func list() (listed []stat, err error) {
	if misplaced() {
		return nil, errMisplaced
	}
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// Package os keeps a directory entry's inode to itself.
	buffer := make([]byte, 32<<10)
	for {
		size, err := unix.Getdents(int(dir.Fd()), buffer)
		if size <= 0 {
			return listed, err
		}
		listed = appendEntries(listed, buffer[:size])
	}
}

// appendEntries adds the processes among some records of getdents(2).
func appendEntries(listed []stat, records []byte) []stat {
	const lengthAt, nameAt = unsafe.Offsetof(unix.Dirent{}.Reclen), unsafe.Offsetof(unix.Dirent{}.Name)
	// The kernel gives this number where it could not make an inode.
	const placeholder = 1
	for len(records) > 0 {
		length := binary.NativeEndian.Uint16(records[lengthAt:])
		inode := binary.NativeEndian.Uint64(records)
		if inode == placeholder {
			inode = 0
		}
		if pid, err := strconv.Atoi(unix.ByteSliceToString(records[nameAt:length])); err == nil {
			listed = append(listed, stat{pid: lease.PID(pid), inode: inode})
		}
		records = records[length:]
	}
	return listed
}

// procLine returns the words that follow label on a line of a /proc file.
func procLine(pid lease.PID, file, label string) []string {
	data, _ := os.ReadFile(procPath(pid, file))
	for line := range strings.Lines(string(data)) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			return strings.Fields(rest)
		}
	}
	return nil
}

// nestedPIDs lists a process's pid in each namespace, from that of /proc inwards.
func nestedPIDs(pid lease.PID) []string { return procLine(pid, "status", "NSpid:") }

// seesEveryNamespace is false in a container.
func seesEveryNamespace() bool { return strings.HasPrefix(here().namespace, hostNamespace) }

// seesProcessesOf reports whether /proc lists all of a user's processes. Under hidepid it does not.
func seesProcessesOf(user lease.UserID) bool {
	_, err := readStat(1)
	return err == nil || !misplaced() && string(user) == strconv.Itoa(os.Getuid())
}

// Blindness says what keeps this process from seeing all others, or is empty.
func Blindness() string {
	switch _, err := readStat(1); {
	case misplaced():
		return errMisplaced.Error()
	case err != nil:
		return "/proc hides other users' processes (hidepid)"
	case !seesEveryNamespace():
		return "it runs in a pid namespace of its own, as in a container"
	default:
		return ""
	}
}

const descriptorFolder = "/proc/self/fd"

// Holds reports whether the process has the lifeline open as descriptor fd.
func Holds(p lease.Process, fd int, lifeline *os.File) bool {
	theirs, err1 := os.Stat(procPath(p.PID, "fd/"+strconv.Itoa(fd)))
	ours, err2 := lifeline.Stat()
	return err1 == nil && err2 == nil && os.SameFile(theirs, ours)
}

// misplaced means that /proc belongs to another pid namespace, so its numbers are not our pids.
var misplaced = sync.OnceValue(func() bool { return !procIsOurs() })
