package keeper

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	soonestScan = 10 * time.Millisecond
	// A worker often exits a moment after its parent, and is then no leftover worth naming.
	leftoverPatience = 150 * time.Millisecond
	// A process that is stuck in the driver outlives KILL. The wrapper then returns without it.
	killPatience = 5 * time.Second
)

// minder reaps, signals and records a command's tree, from the process that started it or has taken that one's place.
type minder struct {
	Start
	line   lifeline
	report func(report)
	began  time.Time
	tree   *holder.Tree
	// notBefore leaves out older children: those that a wrapper inherited through exec, and the host of a Windows console.
	notBefore uint64
	// elders are the processes that the first survey left out, or nil before it.
	elders []lease.Process

	// command is zero once it has been reaped, and outcome is nil until then.
	command lease.Process
	outcome *Outcome
	// childless says that there is nothing more to reap.
	childless bool
	exited    time.Time
	timedOut  bool
	reported  bool
	// killAt is when KILL follows the TERM that has been sent.
	killAt   time.Time
	recorded holder.Record
	entry    journalEntry

	// result is nil unless the command is a job's. A job has no wrapper to tell.
	result     *os.File
	terminated bool
	fatal      syscall.Signal
}

// child is news of a process that has stopped or exited.
type child struct {
	pid lease.PID
	// suspended is a stop by Ctrl-Z.
	stopped, suspended bool
	code               int
	signal             syscall.Signal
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
	for children := reap(m.command); ; {
		select {
		case c, more := <-children:
			if !more {
				// Only a subreaper with no child knows that its tree is empty.
				if children, m.childless = nil, true; subreaper || m.review() {
					return
				}
			} else if m.note(c); m.outcome != nil {
				hurry()
			}
		case o, more := <-orders:
			if !more {
				orders = nil
			} else if o.Signal != 0 {
				m.signalOutside(o.Except, o.Alone, o.Signal)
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
			m.entry.outlastCleaners(m)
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
	case c.pid != m.command.PID:
	case c.stopped:
		m.report(report{Suspended: c.suspended})
	default:
		m.command, m.exited, m.outcome = lease.Process{}, time.Now(), &Outcome{Code: c.code, TimedOut: m.timedOut}
		if m.timedOut {
			m.outcome.Code = ExitTimedOut
		} else if c.signal != 0 {
			m.outcome.Code, m.fatal = ExitSignal+int(c.signal), c.signal
		}
	}
}

// survey lists the descendants that count. complete is false if there is a child that it cannot account for.
func (m *minder) survey() (counted []lease.Process, complete bool) {
	all, err := m.tree.Scan()
	all = slices.DeleteFunc(all, func(p lease.Process) bool { return int(p.PID) == os.Getpid() })
	if m.elders == nil || holder.OrderedStarts {
		m.elders = slices.DeleteFunc(append([]lease.Process{}, all...), func(p lease.Process) bool { return p.Start >= m.notBefore })
	}
	ours := slices.DeleteFunc(slices.Clone(all), func(p lease.Process) bool { return slices.Contains(m.elders, p) })
	counted = holder.Without(ours, m.Ignored)
	return counted, err == nil && len(m.tree.Doubted()) == 0 && (len(all) > 0 || m.tree.HasDaemon() || !m.line.inUse())
}

// review records the tree and acts on it. It reports whether the hold is over.
func (m *minder) review() bool {
	counted, complete := m.survey()
	if (m.outcome != nil || m.childless) && len(counted) == 0 && complete {
		return true
	}
	record := holder.Record{Descendants: counted, Loose: slices.ContainsFunc(counted, m.line.lostBy), Doubted: m.tree.Doubted()}
	if record.Loose != m.recorded.Loose || !slices.Equal(counted, m.recorded.Descendants) || !slices.Equal(record.Doubted, m.recorded.Doubted) {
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
		outcome.Leftovers = []string{"(hidden from dibs)"}
	}
	m.reported = true
	m.keepResult(time.Time{})
	m.report(report{Outcome: &outcome})
}

func (m *minder) terminate() {
	if m.killAt.IsZero() {
		m.killAt = time.Now().Add(m.askToEnd())
	}
}

func (m *minder) signal(sigs ...syscall.Signal) { m.signalOutside(0, false, sigs...) }

// signalOutside leaves out the process group that has had the signal already, if there is one.
func (m *minder) signalOutside(group int, alone bool, sigs ...syscall.Signal) {
	spared := func(pid lease.PID) bool { return group != 0 && groupOf(pid) == group }
	var others []lease.Process
	if Ends(sigs[0]) && !alone {
		// Listed first: the command's children are easier to find while it lives.
		others, _ = m.survey()
	}
	for _, sig := range sigs {
		if !m.command.IsZero() && !spared(m.command.PID) {
			signalChild(m.command, sig)
		}
		for _, p := range others {
			if p.PID != m.command.PID && !spared(p.PID) {
				_ = holder.Signal(p, sig)
			}
		}
	}
}

// finish records that the tree is empty, which frees the cards with or without the wrapper.
func (m *minder) finish() {
	record := holder.Record{Ended: time.Now().UTC()}
	outcome := Outcome{Code: 1, Failure: "the keeper was killed, and the command's exit code was lost with it"}
	if m.outcome == nil && m.timedOut {
		m.outcome = &Outcome{Code: ExitTimedOut, TimedOut: true}
	}
	if m.outcome != nil {
		outcome, record.ExitCode = *m.outcome, &m.outcome.Code
	}
	m.keepResult(record.Ended)
	_ = record.Write(m.line.record) // without it, the hold ends when the keeper is seen to be gone
	if !m.reported {
		m.report(report{Outcome: &outcome})
	}
}
