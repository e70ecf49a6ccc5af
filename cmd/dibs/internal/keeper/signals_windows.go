package keeper

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

var (
	kernel32              = windows.NewLazySystemDLL("kernel32.dll")
	freeConsole           = kernel32.NewProc("FreeConsole")
	setConsoleCtrlHandler = kernel32.NewProc("SetConsoleCtrlHandler")
)

// Signals catches Ctrl-C, Ctrl-Break and the closing of the console.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	return signals
}

// Ends is true of every signal.
func Ends(os.Signal) bool { return true }

func jobSignals() (<-chan os.Signal, error) {
	// Whoever started the coordinator may have had Ctrl-C switched off, which the command would inherit.
	_, _, _ = setConsoleCtrlHandler.Call(0, 0)
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, os.Interrupt)
	return signals, holder.Terminations(signals)
}

// askToEnd returns how long the tree has before it is killed. A job has a console to itself, and gets Ctrl-C.
// A run shares the caller's, and Windows cannot send that to some of a console's processes alone.
func (s *supervisor) askToEnd() time.Duration {
	if s.result == nil || windows.GenerateConsoleCtrlEvent(windows.CTRL_C_EVENT, 0) != nil {
		return 0
	}
	return s.Grace
}

func keeperSignals() <-chan os.Signal { return Signals() }

func (s *supervisor) warn() { s.askToEnd() }

func signalChild(p lease.Process, sig syscall.Signal) { _ = holder.Signal(p, sig) }

// leaveTerminal lets the keeper outlast the closing of the window.
func leaveTerminal() { _, _, _ = freeConsole.Call() }

// Windows has no job control.
func groupOf(lease.PID) int     { return 0 }
func suspendWith(lease.Process) {}

// witness is not needed: the console gives each of its events to the command itself.
type witness struct{}

func (witness) summon()                     {}
func (witness) pass(os.Signal, func(order)) {}
func (witness) dismiss()                    {}

// Exit ends this process. All 32 bits of the code are kept.
func Exit(code int) { os.Exit(code) }
