package keeper

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	soonestScan, latestScan = 10 * time.Millisecond, time.Second
	// A worker often exits a moment after its parent, and is then no leftover worth naming.
	leftoverPatience = 150 * time.Millisecond
	// A process that is stuck in the driver outlives KILL. The wrapper then returns without it.
	killPatience = 5 * time.Second
)

// minder reaps, signals and records a command's tree, from the process that is its subreaper.
type minder struct {
	Start
	line   lifeline
	report func(report)
	began  time.Time
	tree   *holder.Tree
	// notBefore leaves out the older children that a wrapper inherited through exec.
	notBefore uint64

	// command is zero once it has been reaped, and outcome is nil until then.
	command  lease.PID
	outcome  *Outcome
	exited   time.Time
	timedOut bool
	reported bool
	// killAt is when KILL follows the TERM that has been sent.
	killAt   time.Time
	recorded holder.Record

	// result is nil unless the command is a job's. A job has no wrapper to tell.
	result     *os.File
	terminated bool
	fatal      syscall.Signal
}

func newMinder(start Start, line lifeline, command lease.PID, report func(report)) *minder {
	return &minder{Start: start, line: line, command: command, report: report, tree: holder.OwnTree()}
}

type child struct {
	pid    lease.PID
	status unix.WaitStatus
}

// reap reports each child that exits or stops, and closes the channel when the kernel says that none is left.
func reap() <-chan child {
	children := make(chan child)
	go func() {
		defer close(children)
		for {
			var status unix.WaitStatus
			switch pid, err := unix.Wait4(-1, &status, unix.WUNTRACED|unix.WALL, nil); {
			case err == nil:
				children <- child{lease.PID(pid), status}
			case errors.Is(err, unix.ECHILD):
				return
			}
		}
	}()
	return children
}

// mind returns once no process that counts is left.
func (m *minder) mind(orders <-chan order, signals <-chan os.Signal) {
	defer m.finish()
	var limit <-chan time.Time
	if m.Timeout > 0 {
		limit = time.After(time.Until(m.began.Add(m.Timeout)))
	}
	pause := soonestScan
	scan := time.NewTimer(pause)
	hurry := func() {
		if pause > soonestScan {
			pause = soonestScan
			scan.Reset(pause)
		}
	}
	for children := reap(); ; {
		select {
		case c, more := <-children:
			if !more {
				return
			}
			if m.note(c); m.outcome != nil {
				hurry()
			}
		case o, more := <-orders:
			if !more {
				orders = nil
			} else if o.Signal != 0 {
				m.signalOutside(o.Except, o.Signal)
			}
		case sig := <-signals:
			if m.result == nil || sig != syscall.SIGTERM {
				m.signal(number(sig))
				continue
			}
			m.terminated = m.terminated || m.killAt.IsZero()
			m.terminate()
			hurry()
		case <-limit:
			m.timedOut = m.outcome == nil && !m.terminated
			// A job lasts as long as its leftovers do, and has not succeeded if they are cut short.
			if m.result != nil && m.outcome != nil && m.killAt.IsZero() {
				m.outcome.TimedOut, m.outcome.Code = true, ExitTimedOut
			}
			m.terminate()
			hurry()
		case <-scan.C:
			if m.review() {
				return
			}
			if pause = min(2*pause, latestScan); !m.killAt.IsZero() && !m.reported {
				pause = min(pause, 50*time.Millisecond)
			}
			scan.Reset(pause)
		}
	}
}

func (m *minder) note(c child) {
	switch {
	case c.pid != m.command:
	case c.status.Stopped():
		m.report(report{Suspended: c.status.StopSignal() == unix.SIGTSTP})
	default:
		m.command, m.exited, m.outcome = 0, time.Now(), &Outcome{Code: c.status.ExitStatus(), TimedOut: m.timedOut}
		if m.timedOut {
			m.outcome.Code = ExitTimedOut
		} else if c.status.Signaled() {
			m.outcome.Code, m.fatal = ExitSignal+int(c.status.Signal()), c.status.Signal()
		}
	}
}

// survey lists the descendants that count. complete is false if there is a child that it cannot account for.
func (m *minder) survey() (counted []lease.Process, complete bool) {
	all, err := m.tree.Scan()
	all = slices.DeleteFunc(all, func(p lease.Process) bool { return int(p.PID) == os.Getpid() })
	ours := slices.DeleteFunc(slices.Clone(all), func(p lease.Process) bool { return p.Start < m.notBefore })
	counted = holder.Without(ours, m.Ignored)
	// We have a child, or the kernel would have said so. If /proc shows none, it is hiding one.
	return counted, err == nil && (len(all) > 0 || m.tree.HasDaemon())
}

// review records the tree and acts on it. It reports whether the hold is over.
func (m *minder) review() bool {
	counted, complete := m.survey()
	if m.outcome != nil && len(counted) == 0 && complete {
		return true
	}
	loose := slices.ContainsFunc(counted, func(p lease.Process) bool { return !holder.Holds(p, m.line.lockFD, m.line.record) })
	if record := (holder.Record{Descendants: counted, Loose: loose}); loose != m.recorded.Loose || !slices.Equal(counted, m.recorded.Descendants) {
		if record.Write(m.line.record) == nil {
			m.recorded = record
		}
	}

	if m.outcome != nil && m.KillLeftovers {
		m.terminate()
	}
	ending := !m.killAt.IsZero()
	if ending && time.Now().After(m.killAt) {
		m.signal(syscall.SIGKILL)
	}
	if m.outcome != nil && !m.reported && time.Since(m.exited) > leftoverPatience && (!ending || time.Since(m.killAt) > killPatience) {
		m.reportLeftovers(counted)
	}
	return false
}

func (m *minder) reportLeftovers(counted []lease.Process) {
	outcome := *m.outcome
	for _, p := range counted {
		outcome.Leftovers = append(outcome.Leftovers, holder.Name(p))
	}
	if len(counted) == 0 {
		outcome.Leftovers = []string{"(hidden by /proc)"}
	}
	m.reported = true
	m.keepResult(time.Time{})
	m.report(report{Outcome: &outcome})
}

func (m *minder) terminate() {
	if m.killAt.IsZero() {
		m.killAt = time.Now().Add(m.Grace)
		m.signal(syscall.SIGTERM, syscall.SIGCONT)
	}
}

func (m *minder) signal(sigs ...syscall.Signal) { m.signalOutside(0, sigs...) }

// signalOutside leaves out the process group that has had the signal already, if there is one.
func (m *minder) signalOutside(group int, sigs ...syscall.Signal) {
	spared := func(pid lease.PID) bool {
		theirs, err := unix.Getpgid(int(pid))
		return group != 0 && err == nil && theirs == group
	}
	var others []lease.Process
	if Ends(sigs[0]) {
		// Listed first: the command's children are easier to find while it lives.
		others, _ = m.survey()
	}
	for _, sig := range sigs {
		if m.command != 0 && !spared(m.command) {
			_ = unix.Kill(int(m.command), sig)
		}
		for _, p := range others {
			if p.PID != m.command && !spared(p.PID) {
				_ = holder.Signal(p, sig)
			}
		}
	}
}

// finish records that the tree is empty, which frees the cards with or without the wrapper.
func (m *minder) finish() {
	record := holder.Record{Ended: time.Now().UTC()}
	outcome := Outcome{Code: 1, Failure: "the keeper was killed, and the command's exit code was lost with it"}
	if m.outcome != nil {
		outcome, record.ExitCode = *m.outcome, &m.outcome.Code
	}
	m.keepResult(record.Ended)
	_ = record.Write(m.line.record) // without it, the hold ends when the keeper is seen to be gone
	if !m.reported {
		m.report(report{Outcome: &outcome})
	}
}
