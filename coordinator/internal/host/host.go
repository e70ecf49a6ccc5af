// Package host is all that the coordinator asks about the box's processes. The simulator stands in for it.
package host

import (
	"context"
	"os"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Host has the functions of package holder, which describes them. Any goroutine may call it.
type Host interface {
	Boot() string
	Booted() time.Time

	Identify(lease.PID) (lease.Process, error)
	Find(lease.PID) (lease.Process, lease.Judgement)
	Localize(p lease.Process, peer lease.PID) lease.Process
	Describe(lease.PID) (holder.Facts, error)
	Owner(lease.PID) (lease.UserID, error)
	Lineage(lease.PID) []lease.Process
	Marked(lease.PID, lease.HoldID) bool

	Judge(lease.Process) lease.Judgement
	Stopped(lease.Process) bool
	AwaitExit(context.Context, lease.Process) bool
	// Examiner returns a function that judges a hold's whole tree, and remembers what it has seen.
	Examiner(lease.Hold) func() holder.Finding
	// CPUTimes lists all processes, so it is not for whoever has the box's lock.
	CPUTimes([]holder.Workload) map[lease.HoldID]holder.CPUSample

	MarkAdopted(lease.Process)
	Signal(lease.Process, syscall.Signal) error
	// TerminalOf returns the leader of a process's session, or zero if that has no terminal. WriteTerminal writes a line there, if it still can.
	TerminalOf(lease.PID) lease.Process
	WriteTerminal(leader lease.Process, line string) error
	RemoveLifeline(lease.HoldID)
	// SweepLifelines removes those that are spent, and not in use.
	SweepLifelines(inUse func(lease.HoldID) bool)
	// FreeMemory gives back what Go would keep for minutes. The box's jobs have more use for it.
	FreeMemory()
}

// Local is the real one. ignored names the programs that keep no hold.
func Local(layout folders.Layout, ignored []string) Host { return local{layout, ignored} }

type local struct {
	layout  folders.Layout
	ignored []string
}

func (local) Boot() string                                           { return holder.Boot() }
func (local) Booted() time.Time                                      { return holder.Booted() }
func (local) Identify(pid lease.PID) (lease.Process, error)          { return holder.Identify(pid) }
func (local) Find(pid lease.PID) (lease.Process, lease.Judgement)    { return holder.Find(pid) }
func (local) Localize(p lease.Process, peer lease.PID) lease.Process { return holder.Localize(p, peer) }
func (local) Describe(pid lease.PID) (holder.Facts, error)           { return holder.Describe(pid) }
func (local) Owner(pid lease.PID) (lease.UserID, error)              { return holder.Owner(pid) }
func (local) Lineage(pid lease.PID) []lease.Process                  { return holder.Lineage(pid) }
func (local) Marked(pid lease.PID, id lease.HoldID) bool             { return holder.Marked(pid, id) }
func (local) Judge(p lease.Process) lease.Judgement                  { return holder.Judge(p) }
func (local) Stopped(p lease.Process) bool                           { return holder.Stopped(p) }
func (local) AwaitExit(ctx context.Context, p lease.Process) bool    { return holder.AwaitExit(ctx, p) }
func (local) MarkAdopted(p lease.Process)                            { holder.MarkAdopted(p) }
func (local) Signal(p lease.Process, sig syscall.Signal) error       { return holder.Signal(p, sig) }

func (local) FreeMemory() { go debug.FreeOSMemory() }

func (local) CPUTimes(loads []holder.Workload) map[lease.HoldID]holder.CPUSample {
	return holder.CPUTimes(loads)
}

func (l local) Examiner(h lease.Hold) func() holder.Finding {
	return holder.NewWatch(h, l.layout.LifelinesOf(h.ID), l.ignored).Examine
}

func (l local) RemoveLifeline(id lease.HoldID) {
	_ = os.Remove(holder.LifelinePath(l.layout.LifelinesOf(id), id)) // another user's is removed by its own wrapper
}

func (l local) SweepLifelines(inUse func(lease.HoldID) bool) {
	files, _ := os.ReadDir(l.layout.Run.Lifelines()) // the next sweep tries again
	for _, file := range files {
		if id := lease.HoldID(file.Name()); id.Valid() && !inUse(id) && holder.Spent(l.layout.Run.Lifelines(), id) {
			l.RemoveLifeline(id)
		}
	}
}

// Enclosing returns the innermost hold whose tree a process with this lineage is in.
func Enclosing(host Host, lineage []lease.Process, holds []lease.Hold) (lease.Hold, bool) {
	for _, p := range lineage {
		heads := func(h lease.Hold) bool {
			return h.Holder == p && !misnamed(host, h) || slices.Contains(h.Descendants, p)
		}
		if i := slices.IndexFunc(holds, heads); i >= 0 {
			return holds[i], true
		}
	}
	return lease.Hold{}, false
}

// misnamed is true of a run whose holder is another user's process. A coordinator that could not see that, or did not look, may have granted it.
func misnamed(host Host, h lease.Hold) bool {
	if h.Kind != lease.Run {
		return false
	}
	owner, err := host.Owner(h.Holder.PID)
	return err == nil && owner != h.User.ID
}
