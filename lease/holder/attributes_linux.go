package holder

import (
	"bufio"
	"cmp"
	"math"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

const (
	ioOfProcess = 1
	unlimited   = math.MaxUint64
)

// AttributesOf returns nil for a process that cannot be seen. What the kernel does not say of it is left at zero.
func AttributesOf(pid lease.PID) *Attributes {
	a := &Attributes{Limits: limitsOf(pid), Memory: memoryPolicyOf(pid)}
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, int(pid))
	if a.Nice = 20 - priority; a.Limits == nil || err != nil {
		return nil
	}
	if scheduling, err := unix.SchedGetAttr(int(pid), 0); err == nil {
		a.Policy, a.RealTime = scheduling.Policy, scheduling.Priority
	}
	if io, _, errno := unix.Syscall(unix.SYS_IOPRIO_GET, ioOfProcess, uintptr(pid), 0); errno == 0 {
		a.IO = int(io)
	}
	word := func(file, label string) string { return strings.Join(procLine(pid, file, label), "") }
	a.OOM, _ = strconv.Atoi(word("oom_score_adj", ""))
	a.Personality, _ = strconv.ParseUint(word("personality", ""), 16, 32)
	a.CPUs, a.NoHugePages, a.NoNewPrivileges = word("status", "Cpus_allowed_list:"), word("status", "THP_enabled:") == "0", word("status", "NoNewPrivs:") == "1"
	ignored, _ := strconv.ParseUint(word("status", "SigIgn:"), 16, 64)
	a.Ignored = uint32(ignored) & math.MaxInt32
	return a
}

func (a Attributes) ignores(sig syscall.Signal) bool { return a.Ignored>>(sig-1)&1 == 1 }

// UnblockSignals empties this thread's mask, which a child inherits.
func UnblockSignals() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil) }

// limitsOf reads /proc, because prlimit needs a right that even root lacks in a container.
func limitsOf(pid lease.PID) (limits []Limit) {
	const nameWidth = 26
	data, _ := os.ReadFile(procPath(pid, "limits"))
	for line := range strings.Lines(string(data)) {
		if values := strings.Fields(line[min(nameWidth, len(line)):]); strings.HasPrefix(line, "Max ") && len(values) >= 2 {
			limit := Limit{Name: strings.TrimSpace(line[len("Max "):nameWidth]), Soft: unlimited, Hard: unlimited}
			if n, err := strconv.ParseUint(values[0], 10, 64); err == nil {
				limit.Soft = n
			}
			if n, err := strconv.ParseUint(values[1], 10, 64); err == nil {
				limit.Hard = n
			}
			// It holds a mark, and limits nothing.
			if limit.Name == locksLimit {
				limit.Soft = limit.Hard
			}
			limits = append(limits, limit)
		}
	}
	return limits
}

// memoryPolicyOf takes that of the first mapping, which has none of its own.
func memoryPolicyOf(pid lease.PID) string {
	maps, err := os.Open(procPath(pid, "numa_maps"))
	if err != nil {
		return ""
	}
	defer maps.Close()
	line, _ := bufio.NewReaderSize(maps, 64).ReadString('\n')
	if fields := strings.Fields(strings.Replace(line, "prefer (many)", "many", 1)); len(fields) > 1 {
		return fields[1]
	}
	return ""
}

// RestoreFileLimit undoes Go's raising of the soft limit on open files, so that this process shows the limit of its shell.
func RestoreFileLimit() {
	_ = syscall.Exec("", nil, nil) // Go gives the old value to nothing but an exec, and this one fails
}

// Assume gives this thread as many of the attributes as it may have. Some are the whole process's.
func (a Attributes) Assume() {
	// The soft limits on priorities are in the way of the calls that follow.
	for _, resource := range []int{unix.RLIMIT_NICE, unix.RLIMIT_RTPRIO} {
		var limit syscall.Rlimit
		if syscall.Getrlimit(resource, &limit) == nil {
			_ = syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit.Max, Max: limit.Max})
		}
	}
	_ = unix.Setpriority(unix.PRIO_PROCESS, 0, a.Nice)
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: a.Policy, Priority: a.RealTime, Nice: int32(a.Nice)}, 0)
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, ioOfProcess, 0, uintptr(a.IO))
	_, _, _ = unix.Syscall(unix.SYS_PERSONALITY, uintptr(a.Personality), 0, 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte(strconv.Itoa(a.OOM)), 0)
	if a.CPUs != "" {
		setAffinity(maskOf(a.CPUs))
	}
	assumeMemoryPolicy(a.Memory)
	_ = unix.Prctl(unix.PR_SET_THP_DISABLE, map[bool]uintptr{true: 1}[a.NoHugePages], 0, 0, 0)
	if a.NoNewPrivileges {
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	UnblockSignals()
	before := cmp.Or(AttributesOf(lease.PID(os.Getpid())), &a)
	for sig := syscall.Signal(1); sig < 32; sig++ {
		if a.ignores(sig) {
			signal.Ignore(sig)
		} else if before.ignores(sig) {
			signal.Notify(make(chan os.Signal, 1), sig) // an exec resets a signal that is caught
		}
	}
	for resource, limit := range a.Limits {
		var own syscall.Rlimit
		if limit.Name != locksLimit && syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit.Soft, Max: limit.Hard}) != nil && syscall.Getrlimit(resource, &own) == nil {
			_ = syscall.Setrlimit(resource, &syscall.Rlimit{Cur: min(limit.Soft, own.Max), Max: own.Max})
		}
	}
}

// TieThread has the children that this goroutine starts run on these cores, as far as its own cpuset has them, until untie is called.
func TieThread(cores lease.CoreSet) (untie func()) {
	runtime.LockOSThread()
	var before mask
	_, _, _ = unix.Syscall(unix.SYS_SCHED_GETAFFINITY, 0, unsafe.Sizeof(before), uintptr(unsafe.Pointer(&before)))
	setAffinity(maskOf(string(cores)))
	return func() {
		setAffinity(&before)
		runtime.UnlockOSThread()
	}
}

func setAffinity(cpus *mask) {
	_, _, _ = unix.Syscall(unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(*cpus), uintptr(unsafe.Pointer(cpus)))
}

type mask [8192 / strconv.IntSize]uint

// maskOf reads a list such as 0-3,6.
func maskOf(list string) *mask {
	m := new(mask)
	for _, n := range lease.CoreSet(list).List() {
		m[n/strconv.IntSize] |= 1 << (n % strconv.IntSize)
	}
	return m
}

func assumeMemoryPolicy(policy string) {
	name, list, _ := strings.Cut(policy, ":")
	name, _, _ = strings.Cut(name, "=")
	if mode := slices.Index([]string{"default", "prefer", "bind", "interleave", "local", "many"}, name); mode >= 0 {
		const mostNodes = 1024
		_, _, _ = unix.Syscall(unix.SYS_SET_MEMPOLICY, uintptr(mode), uintptr(unsafe.Pointer(maskOf(list))), mostNodes)
	}
}

// MakeRoom raises this process's hard limits, if it has the right, so that a child without that right can assume the attributes.
func (a Attributes) MakeRoom() {
	for resource, limit := range a.Limits {
		if limit.Name == niceLimit && a.Nice < 0 {
			limit.Hard = max(limit.Hard, uint64(20-a.Nice))
		} else if resource == unix.RLIMIT_RTPRIO {
			limit.Hard = max(limit.Hard, uint64(a.RealTime))
		}
		var own syscall.Rlimit
		if syscall.Getrlimit(resource, &own) == nil && own.Max < limit.Hard {
			_ = syscall.Setrlimit(resource, &syscall.Rlimit{Cur: own.Cur, Max: limit.Hard})
		}
	}
}

// Shed rids this thread, as far as it may, of the limits and the low priority that its caller gave it. It goes by the box's first process.
func Shed() {
	own, first := AttributesOf(lease.PID(os.Getpid())), AttributesOf(1)
	if own == nil {
		return
	}
	free := Attributes{Limits: own.Limits, Nice: min(own.Nice, 0), OOM: min(own.OOM, 0), CPUs: "0-8191", Memory: "default", Ignored: own.Ignored & (1 << (unix.SIGHUP - 1))}
	if first != nil {
		free.CPUs = first.CPUs
		for i, limit := range first.Limits {
			free.Limits[i].Soft, free.Limits[i].Hard = max(free.Limits[i].Soft, limit.Soft), max(free.Limits[i].Hard, limit.Hard)
		}
	}
	for _, resource := range []int{unix.RLIMIT_CPU, unix.RLIMIT_FSIZE, unix.RLIMIT_DATA, unix.RLIMIT_AS} {
		free.Limits[resource].Soft, free.Limits[resource].Hard = unlimited, unlimited
	}
	free.Assume()
}
