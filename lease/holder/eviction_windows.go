package holder

import "syscall"

// These have their numbers on Linux. Windows cannot send them to a process, but a run's wrapper can give them to its keeper.
const (
	YieldSignal = syscall.Signal(26)
	EndSignal   = syscall.Signal(24)
)

// SignalNamed is always TERM.
func SignalNamed(string) syscall.Signal { return syscall.SIGTERM }
