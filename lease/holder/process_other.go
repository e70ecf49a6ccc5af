//go:build !linux

package holder

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
)

// Identify returns the identity of a live process.
func Identify(pid lease.PID) (lease.Process, error) {
	p, err := open(pid)
	if err != nil {
		return lease.Process{}, err
	}
	created, err := p.CreateTime()
	if err != nil {
		return lease.Process{}, fmt.Errorf("cannot read pid %d: %w", pid, err)
	}
	return lease.Process{Namespace: runtime.GOOS, PID: pid, Start: uint64(created)}, nil
}

// Judge can confirm here that a process lives, but has no proof of death.
func Judge(p lease.Process) lease.Judgement {
	if now, err := Identify(p.PID); err == nil && now == p {
		return lease.Alive.Because("pid %d is running", p.PID)
	}
	return lease.Undecidable.Because("dibs cannot prove on %s that pid %d is gone", runtime.GOOS, p.PID)
}

// Stopped reports whether the process is known to be suspended, which here it never is.
func Stopped(lease.Process) bool { return false }

// Localize returns p: this system has no pid namespaces.
func Localize(p lease.Process, _ lease.PID) lease.Process { return p }

// Lineage lists the process alone, because a parent's pid may have been recycled.
func Lineage(pid lease.PID) []lease.Process {
	if p, err := Identify(pid); err == nil {
		return []lease.Process{p}
	}
	return nil
}

// AwaitExit returns false once ctx is done, since no exit can be proved here.
func AwaitExit(ctx context.Context, _ lease.Process) bool {
	<-ctx.Done()
	return false
}

// Marked reports whether a process is known to carry a hold's mark, which here it never is.
func Marked(lease.PID, lease.HoldID) bool { return false }

func (w *Watch) examine() Finding { return Finding{Judgement: Judge(w.hold.Holder)} }

// Blindness says what keeps this process from seeing others.
func Blindness() string { return "dibs cannot follow process trees on " + runtime.GOOS }

// MarkAdopted does nothing: this system has no mark.
func MarkAdopted(lease.Process) {}

// Tree would follow a process and its descendants.
type Tree struct{}

// Spent is false: there are no lifelines here.
func Spent(string, lease.HoldID) bool { return false }

// CapLog leaves the log as it is.
func CapLog(int, int64) {}

// Signal refuses: a pid might have been recycled.
func Signal(lease.Process, syscall.Signal) error { return errors.ErrUnsupported }
