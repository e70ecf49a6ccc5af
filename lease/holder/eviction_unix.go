//go:build unix

package holder

import "syscall"

// A keeper takes YieldSignal as word that its work is preempted, and EndSignal as word to end it. Neither is passed on, and each counts once.
// Go's runtime ignores both unless they are asked for.
const (
	YieldSignal = syscall.SIGVTALRM
	EndSignal   = syscall.SIGXCPU
)

// SignalNamed returns one of lease.WarningSignals, and otherwise TERM.
func SignalNamed(name string) syscall.Signal {
	named := map[string]syscall.Signal{"INT": syscall.SIGINT, "HUP": syscall.SIGHUP, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "ALRM": syscall.SIGALRM}
	if sig, found := named[name]; found {
		return sig
	}
	return syscall.SIGTERM
}
