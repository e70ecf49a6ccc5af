package host

import (
	"errors"
	"maps"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Prompt returns a Host for whoever has the box's lock. A read of /proc can hang on a process that is stuck in a driver or on a mount.
// This one then answers as of a process that cannot be seen, and does not look at that process again until the read has returned.
// It is not safe for concurrent use.
func Prompt(h Host) Host { return prompt{Host: h, stuck: map[lease.PID]chan struct{}{}} }

type prompt struct {
	Host
	stuck map[lease.PID]chan struct{}
}

var errStuck = errors.New("/proc does not answer")

// returns reports whether look has returned in time. Otherwise what it sets must not be touched.
func (p prompt) returns(pid lease.PID, look func()) bool {
	maps.DeleteFunc(p.stuck, func(_ lease.PID, done chan struct{}) bool { return isClosed(done) })
	if p.stuck[pid] != nil {
		return false
	}
	// If all of /proc hangs, there may be hundreds to find that out about.
	timer := time.NewTimer(max(500*time.Millisecond>>len(p.stuck), 20*time.Millisecond))
	defer timer.Stop()
	done := make(chan struct{})
	go func() {
		defer close(done)
		look()
	}()
	select {
	case <-done:
		return true
	case <-timer.C:
		p.stuck[pid] = done
		return false
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func ask[Answer any](p prompt, pid lease.PID, otherwise Answer, look func() Answer) Answer {
	var answer Answer
	if p.returns(pid, func() { answer = look() }) {
		return answer
	}
	return otherwise
}

var unseen = lease.Undecidable.Because("%v", errStuck)

func (p prompt) Judge(process lease.Process) lease.Judgement {
	return ask(p, process.PID, unseen, func() lease.Judgement { return p.Host.Judge(process) })
}

func (p prompt) Stopped(process lease.Process) bool {
	return ask(p, process.PID, false, func() bool { return p.Host.Stopped(process) })
}

func (p prompt) Lineage(pid lease.PID) []lease.Process {
	return ask(p, pid, nil, func() []lease.Process { return p.Host.Lineage(pid) })
}

// Marked takes a process that does not answer to be the hold's, so that it is not blamed as a stranger.
func (p prompt) Marked(pid lease.PID, id lease.HoldID) bool {
	return ask(p, pid, true, func() bool { return p.Host.Marked(pid, id) })
}

func (p prompt) Signal(process lease.Process, sig syscall.Signal) error {
	return ask(p, process.PID, errStuck, func() error { return p.Host.Signal(process, sig) })
}

func (p prompt) Find(pid lease.PID) (lease.Process, lease.Judgement) {
	var found lease.Process
	var judgement lease.Judgement
	if p.returns(pid, func() { found, judgement = p.Host.Find(pid) }) {
		return found, judgement
	}
	return lease.Process{}, unseen
}

func (p prompt) Owner(pid lease.PID) (lease.UserID, error) {
	var owner lease.UserID
	var err error
	if p.returns(pid, func() { owner, err = p.Host.Owner(pid) }) {
		return owner, err
	}
	return "", errStuck
}

func (p prompt) Examiner(h lease.Hold) func() holder.Finding {
	examine := p.Host.Examiner(h)
	return func() holder.Finding { return ask(p, h.Holder.PID, holder.Finding{Judgement: unseen}, examine) }
}
