package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// keepJob is the keeper as a coordinator starts it. It already runs as the job's user, in a session of its own.
func keepJob() int {
	runtime.GOMAXPROCS(1)
	signals := Signals()
	// As for a run, the lock goes at a high number, where a script's "exec 5>log" does not close it.
	lockFD, err := unix.FcntlInt(holder.LockFD, unix.F_DUPFD, highDescriptor())
	if _, missing := unix.FcntlInt(holder.ResultFD, unix.F_GETFD, 0); err != nil || missing != nil {
		fmt.Fprintln(os.Stderr, "dibs: "+holder.JobArgument+" is not a command; the coordinator uses it by itself")
		return 2
	}
	for _, fd := range holder.Inherited() {
		if fd != lockFD {
			syscall.CloseOnExec(fd)
		}
	}
	_ = os.WriteFile("/proc/self/comm", []byte("dibs"), 0) // it was started as /proc/self/exe
	link, result := os.NewFile(holder.LinkFD, "coordinator"), os.NewFile(holder.ResultFD, "result")
	m := newMinder(Start{}, lifeline{record: os.NewFile(holder.RecordFD, "lifeline"), lockFD: lockFD}, 0, func(report) {})

	var order holder.Order
	if json.NewDecoder(link).Decode(&order) != nil || store(result, holder.Result{Started: true}) != nil {
		m.finish()
		return 1
	}
	m.Start = Start{Hold: order.Hold, Environment: order.Variables, Timeout: order.Timeout, Grace: order.Grace, KillLeftovers: order.KillLeftovers, Ignored: order.Ignored}
	m.result, m.began = result, time.Now()
	code := 1
	if err = enter(order); err == nil {
		// In a session of its own too, so that the job's "kill 0" spares the keeper.
		m.command, code, err = launch(m.Start, order.Command, &syscall.SysProcAttr{Setsid: true})
	}
	if _ = link.Close(); err != nil {
		m.outcome = &Outcome{Code: code, Failure: err.Error()}
		m.finish()
		return 0
	}
	_ = os.Chdir("/")
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			holder.CapLog(unix.Stdout, order.LogLimit)
			holder.CapLog(unix.Stderr, order.LogLimit)
		}
	}()
	m.mind(nil, signals)
	return 0
}

// enter takes on the folder, the umask and the environment that the job was submitted with.
func enter(order holder.Order) error {
	syscall.Umask(order.Umask)
	os.Clearenv()
	for _, assignment := range order.Environment {
		if name, value, ok := strings.Cut(string(assignment), "="); ok && string(assignment) != holder.DaemonMark {
			_ = os.Setenv(name, value) // one with no name is no variable
		}
	}
	if err := os.Chdir(order.Dir); err != nil {
		return fmt.Errorf("cannot enter the folder %s: %w", order.Dir, errors.Unwrap(err))
	}
	return nil
}

func store(file *os.File, result holder.Result) error {
	if _, err := file.WriteAt(result.Bytes(), 0); err != nil {
		return err
	}
	return unix.Fdatasync(int(file.Fd()))
}

// keepResult puts a job's outcome on disk. ended is zero while some of its processes live.
func (m *minder) keepResult(ended time.Time) {
	if m.result != nil && m.outcome != nil {
		// If this fails, the lifeline still has the exit code.
		_ = store(m.result, holder.Result{
			Started: true, ExitCode: &m.outcome.Code, TimedOut: m.outcome.TimedOut, Signal: int(m.fatal), Terminated: m.terminated, Failure: m.outcome.Failure, Ended: ended,
		})
	}
}
