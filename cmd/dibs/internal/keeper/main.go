package keeper

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const keepArgument = "keep"

// A keeper takes over its process here and not in main. It then never
// initialises etcd's packages, which would double the time that it takes to start.
func init() {
	if len(os.Args) > 2 && os.Args[1] == holder.JobArgument {
		go func() { os.Exit(keepJob(os.Args[3:])) }()
		select {}
	}
	if len(os.Args) > 1 && os.Args[1] == keepArgument {
		// Not on this goroutine, which is tied to one thread and so is slow to wake.
		go func() { os.Exit(keeperMain(os.Args[2:])) }()
		select {}
	}
}

// keeperMain takes the descriptors that it has inherited, and then the command.
func keeperMain(args []string) int {
	wrapper, line, argv, ok := inheritRun(args)
	if !ok {
		fmt.Fprintln(os.Stderr, "dibs: keep is not a command; dibs run uses it by itself")
		return 2
	}
	keep(wrapper, line, argv)
	return 0
}

func keep(wrapper link, line lifeline, argv []string) {
	runtime.GOMAXPROCS(1) // a second thread would only spin, on a core that the next job wants
	signals := Signals()
	orders, _ := receive[order](wrapper)
	m := &minder{line: line, report: func(r report) { send(wrapper, r) }}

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

	if !m.launch(argv, false) {
		return
	}
	leaveTerminal()
	m.report(report{Started: m.command})
	line.letGo()
	m.mind(orders, signals)
}

// launch starts the command, or else finishes. Unless it is started apart, the terminal treats it as the job.
func (m *minder) launch(argv []string, apart bool) bool {
	pid, code, err := start(m.Start, m.line, argv, apart)
	if err != nil {
		m.outcome = &Outcome{Code: code, Failure: err.Error()}
		m.finish()
		return false
	}
	m.command, _ = holder.Find(pid)
	m.notBefore, m.tree = m.command.Start, holder.OwnTree(m.Lifeline, m.command)
	return true
}

func start(start Start, line lifeline, argv []string, apart bool) (pid lease.PID, code int, err error) {
	path, code, err := Find(argv)
	if err != nil {
		return 0, code, err
	}
	if err := errors.Join(adoptOrphans(), holder.Mark(start.Hold, start.Lifeline)); err != nil {
		return 0, 1, err
	}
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

	return startProcess(path, argv, line, apart)
}
