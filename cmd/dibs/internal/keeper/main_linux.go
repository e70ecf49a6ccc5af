package keeper

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const keepArgument = "keep"

// A keeper takes over its process here and not in main. It then never
// initialises etcd's packages, which would double the time that it takes to start.
func init() {
	if len(os.Args) == 2 && os.Args[1] == witnessArgument {
		witnessMain()
	}
	if len(os.Args) == 3 && os.Args[1] == holder.JobArgument {
		go func() { os.Exit(keepJob()) }()
		select {}
	}
	if len(os.Args) > 1 && os.Args[1] == keepArgument {
		// Not on this goroutine, which is tied to one thread and so is slow to wake.
		go func() { os.Exit(keeperMain(os.Args[2:])) }()
		select {}
	}
}

// keeperMain takes the descriptors of the link, the record and the lock, and then the command.
func keeperMain(args []string) int {
	var fds [3]int
	for i := range fds {
		if len(args) > len(fds) {
			fds[i], _ = strconv.Atoi(args[i])
		}
		if _, err := unix.FcntlInt(uintptr(fds[i]), unix.F_GETFD, 0); err != nil || fds[i] <= 2 {
			fmt.Fprintln(os.Stderr, "dibs: keep is not a command; dibs run uses it by itself")
			return 2
		}
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	link := os.NewFile(uintptr(fds[0]), "wrapper")
	keep(link, lifeline{record: os.NewFile(uintptr(fds[1]), "lifeline"), lockFD: fds[2]}, args[len(fds):])
	return 0
}

func keep(link *os.File, line lifeline, argv []string) {
	runtime.GOMAXPROCS(1) // a second thread would only spin, on a core that the next job wants
	signals := Signals()
	orders, _ := receive[order](link)
	m := newMinder(Start{}, line, 0, func(r report) { send(link, r) })

	for m.Hold == "" {
		select {
		case o, more := <-orders:
			if !more {
				m.finish()
				return
			}
			if o.Start != nil {
				m.Start, m.began = *o.Start, time.Now()
			}
		case sig := <-signals:
			if Ends(sig) {
				m.outcome = &Outcome{Code: ExitSignal + int(number(sig))}
				m.finish()
				return
			}
		}
	}

	pid, code, err := launch(m.Start, argv, nil)
	if err != nil {
		m.outcome = &Outcome{Code: code, Failure: err.Error()}
		m.finish()
		return
	}
	// A session of its own: what is sent to the job's group or terminal no longer
	// reaches the keeper, and the group counts as orphaned when it would without one.
	_, _ = unix.Setsid()
	m.command = pid
	command, _ := holder.Identify(pid)
	command.PID = pid
	m.report(report{Started: command})
	letGo(line.lockFD)
	m.mind(orders, signals)
}

// launch starts the command. With no placement it is in the wrapper's process group, where the terminal treats it as the job.
func launch(start Start, argv []string, placement *syscall.SysProcAttr) (pid lease.PID, code int, err error) {
	path, code, err := Find(argv[0])
	if err != nil {
		return 0, code, err
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, 1, fmt.Errorf("cannot become the command's subreaper: %w", err)
	}
	_ = holder.Mark(start.Hold) // under a lowered hard limit, the other marks remain
	for _, v := range start.Environment {
		if v.Value == "" && !v.Blank {
			err = errors.Join(err, os.Unsetenv(v.Name))
		} else {
			err = errors.Join(err, os.Setenv(v.Name, v.Value))
		}
	}
	if err != nil {
		return 0, 1, fmt.Errorf("cannot set the command's environment: %w", err)
	}

	attributes := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: placement}
	child, err := syscall.ForkExec(path, argv, attributes)
	if errors.Is(err, unix.ENOEXEC) {
		// As execvp does, for a script with no #! line.
		child, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, argv[1:]...), attributes)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, ExitNotFound, fmt.Errorf("cannot run %s: its interpreter was not found; check its #! line, and its line ends", argv[0])
	case err != nil:
		return 0, ExitNotExecutable, fmt.Errorf("cannot run %s: %w", argv[0], err)
	default:
		return lease.PID(child), 0, nil
	}
}

// letGo drops all that the keeper shares with its caller, so that no pipe or mount waits for it.
func letGo(lockFD int) {
	for _, fd := range holder.Inherited() {
		if fd != lockFD {
			_ = unix.Close(fd)
		}
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	for fd := range 3 {
		if err != nil || unix.Dup3(null, fd, 0) != nil {
			_ = unix.Close(fd)
		}
	}
	_ = os.Chdir("/")
}
