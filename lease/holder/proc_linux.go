package holder

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/dibs-gpu/dibs/lease"
)

// vantage is where this process looks at others from.
type vantage struct {
	boot, namespace string
	// misplaced means that /proc belongs to another pid namespace, so its numbers are not our pids.
	misplaced bool
}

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
		misplaced: !procIsOurs(),
	}
})

func procIsOurs() bool {
	self, err := os.Readlink("/proc/self")
	return err == nil && self == strconv.Itoa(os.Getpid()) && len(nestedPIDs(lease.PID(os.Getpid()))) <= 1
}

var errMisplaced = errors.New("/proc does not show this pid namespace")

func procPath(pid lease.PID, name string) string {
	return "/proc/" + strconv.Itoa(int(pid)) + "/" + name
}

// stat is the part of /proc/PID/stat that dibs uses. gopsutil reads the same
// file, but adds a boot time taken from the wall clock to the start ticks.
type stat struct {
	pid, parent, session lease.PID
	state                byte
	threads              int
	start                uint64
}

func readStat(pid lease.PID) (stat, error) {
	if here().misplaced {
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
	s := stat{pid: pid, parent: lease.PID(parent), session: lease.PID(session), state: fields[0][0], threads: threads, start: start}
	return s, errors.Join(err1, err2, err3, err4)
}

// exited is true of a zombie, unless only its first thread has ended.
func (s stat) exited() bool { return (s.state == 'Z' || s.state == 'X') && s.threads <= 1 }

func (s stat) process() lease.Process {
	return lease.Process{Boot: here().boot, Namespace: here().namespace, PID: s.pid, Start: s.start}
}

func listPIDs() ([]lease.PID, error) {
	if here().misplaced {
		return nil, errMisplaced
	}
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	pids := make([]lease.PID, 0, len(names))
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, lease.PID(pid))
		}
	}
	return pids, err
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

// seesProcessesOf reports whether /proc lists all of a user's processes. Under hidepid it does not.
func seesProcessesOf(user lease.UserID) bool {
	_, err := readStat(1)
	return err == nil || !here().misplaced && string(user) == strconv.Itoa(os.Getuid())
}

// Blindness says what keeps this process from seeing all others, or is empty.
func Blindness() string {
	switch _, err := readStat(1); {
	case here().misplaced:
		return errMisplaced.Error()
	case err != nil:
		return "/proc hides other users' processes (hidepid)"
	case !strings.HasPrefix(here().namespace, hostNamespace):
		return "it runs in a pid namespace of its own, as in a container"
	default:
		return ""
	}
}
