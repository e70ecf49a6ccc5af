package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Keeper is the wrapper's handle on its keeper.
type Keeper struct {
	Process lease.Process

	link    *os.File
	reports <-chan report
	gone    <-chan struct{}
	line    lifeline
	witness witness
	// lingering says that the keeper stays on, for leftovers.
	lingering bool
}

// lifeline is the file that a keeper records its tree in, and the descriptor by which the tree holds its lock.
type lifeline struct {
	record *os.File
	lockFD int
}

// Spawn creates a hold's lifeline in dir, and starts a keeper that waits to run argv.
func Spawn(dir string, id lease.HoldID, argv []string) (*Keeper, error) {
	record, lock, err := holder.CreateLifeline(dir, id)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	k := &Keeper{line: lifeline{record: record}}
	if err := k.spawn(lock, argv); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start the keeper: %w", err), os.Remove(record.Name()))
	}
	k.reports, k.gone = receive[report](k.link)
	return k, nil
}

func (k *Keeper) spawn(lock *os.File, argv []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[1])
	k.link = os.NewFile(uintptr(pair[0]), "keeper")

	// The three go at free, high numbers. The caller's own descriptors then reach
	// the command unmoved, and a script's "exec 3>log" does not close the lock.
	args := []string{self, keepArgument}
	for _, fd := range []uintptr{uintptr(pair[1]), k.line.record.Fd(), lock.Fd()} {
		if k.line.lockFD, err = unix.FcntlInt(fd, unix.F_DUPFD, highDescriptor()); err != nil {
			return err
		}
		defer unix.Close(k.line.lockFD)
		args = append(args, strconv.Itoa(k.line.lockFD))
	}
	pid, err := syscall.ForkExec(self, append(args, argv...), &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err == nil {
		k.Process, err = holder.Identify(lease.PID(pid))
	}
	return err
}

func highDescriptor() int {
	limit := unix.Rlimit{Cur: 200}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(100, limit.Cur/2))
}

// Umask returns this process's. Call it while no other goroutine makes files.
func Umask() int {
	umask := syscall.Umask(0)
	syscall.Umask(umask)
	return umask
}

// Gone is closed once the keeper has exited.
func (k *Keeper) Gone() <-chan struct{} { return k.gone }

// Dismiss ends a keeper that was never told to start, and records that nothing ran.
func (k *Keeper) Dismiss() {
	_ = unix.Kill(int(k.Process.PID), unix.SIGKILL) // it is our child and not yet reaped, so the pid is its own
	k.Wait()
	_ = holder.Record{Ended: time.Now().UTC()}.Write(k.line.record)
}

// Wait reaps the processes that the wrapper is done with.
func (k *Keeper) Wait() {
	k.witness.dismiss()
	for !k.lingering {
		if _, err := unix.Wait4(int(k.Process.PID), nil, 0, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// Run starts the command, passes signals on to it, and returns when it has exited.
func (k *Keeper) Run(start Start, signals <-chan os.Signal) Outcome {
	// Should the keeper be killed, its children become ours.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	began := time.Now()
	send(k.link, order{Start: &start})
	_ = unix.Kill(int(k.Process.PID), unix.SIGCONT) // it was stopped with us, and we may have been resumed alone

	var command lease.Process
	// A command that is over in a moment is spared the witness, and so is the hand-off.
	summon := time.After(10 * time.Millisecond)
	reports, forward := k.reports, func(o order) { send(k.link, o) }
	for {
		select {
		case <-summon:
			k.witness.summon()
		case sig := <-signals:
			// A second signal would cut a clean-up short. And Ctrl-C is not for children that have left the terminal.
			if !k.witness.received(number(sig)) {
				forward(order{Signal: number(sig)})
			} else if !fromKeyboard(sig) {
				forward(order{Signal: number(sig), Except: unix.Getpgrp()})
			}
		case r, more := <-reports:
			switch {
			case !more:
				summon = nil
				k.witness.dismiss() // it would count as one of the command's processes
				reports, forward = k.takeOver(start, command, began)
			case r.Outcome != nil:
				k.lingering = len(r.Outcome.Leftovers) > 0
				return *r.Outcome
			case !r.Started.IsZero():
				command = r.Started
			case r.Suspended && inForeground() && holder.Stopped(command):
				// A program that reads Ctrl-Z as a key stops itself alone, but the shell is waiting for us.
				_ = unix.Kill(0, unix.SIGTSTP)
			}
		}
	}
}

// takeOver does a killed keeper's work in this process.
func (k *Keeper) takeOver(start Start, command lease.Process, began time.Time) (<-chan report, func(order)) {
	reports, orders := make(chan report, 16), make(chan order, 16)
	m := newMinder(start, k.line, command.PID, func(r report) { reports <- r })
	m.began, m.notBefore = began, k.Process.Start
	go m.mind(orders, nil)
	return reports, func(o order) { orders <- o }
}

// fromKeyboard reports whether a signal could be the terminal's.
func fromKeyboard(sig os.Signal) bool {
	return (sig == syscall.SIGINT || sig == syscall.SIGQUIT) && inForeground()
}

// Exit ends this process. After Ctrl-C under a shell it dies of that signal, which the shell
// shows as the same code: a shell carries on with its script if a command merely exits.
func Exit(code int) {
	if session, err := unix.Getsid(0); code == ExitSignal+int(unix.SIGINT) && err == nil && session != os.Getpid() && inForeground() && !signal.Ignored(unix.SIGINT) {
		signal.Reset(unix.SIGINT)
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second)
	}
	os.Exit(code)
}

func inForeground() bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty)
	group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}
