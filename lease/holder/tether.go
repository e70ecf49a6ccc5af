package holder

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// longestGap is how long no worker may be seen before none is taken to be left. A script's shell
// does not show what it has exported, so between two of its commands no process has the variable.
const longestGap = 500 * time.Millisecond

// workers are the processes that were started for a tethered reservation, and their descendants.
type workers struct {
	tree *Tree
	// lastSeen is when there may last have been one.
	lastSeen time.Time
}

// examineTethered finds whether a reservation is still of use to the process that made it, or to work that it started.
func (w *Watch) examineTethered() Finding {
	h := w.hold
	visible := seesProcessesOf(h.User.ID) && readsMarksOf(h.User.ID)
	switch tether := Judge(h.Tether); {
	case tether.Verdict == lease.Alive:
		if visible {
			// A worker must be noted while it shows the variable, which a new title for the process overwrites.
			w.workers.tree = cmp.Or(w.workers.tree, workerTree(h))
			_, _ = w.workers.tree.Scan() // the scan that decides reports its own failure
		}
		return Finding{Judgement: lease.Alive.Because("pid %d, which made it, is running", h.Tether.PID), Living: []lease.Process{h.Tether}}
	case tether.Verdict == lease.Undecidable:
		return Finding{Judgement: lease.Alive.Because("the process that made it cannot be watched")}
	case !visible:
		return Finding{Judgement: lease.Alive.Because("the process that made it has ended, and the coordinator cannot see what it started")}
	}
	living, err := w.findWorkers()
	if len(living) > 0 || err != nil || w.workers.lastSeen.IsZero() {
		w.workers.lastSeen = time.Now()
	}
	if len(living) > 0 {
		return Finding{Judgement: lease.Alive.Because("the process that made it has ended, but pid %s may be its work", Name(living[0])), Living: living}
	}
	return Finding{Judgement: lease.Alive.Because("the process that made it has ended"), Untethered: time.Since(w.workers.lastSeen) > longestGap}
}

func (w *Watch) findWorkers() ([]lease.Process, error) {
	if w.workers.tree != nil {
		living, err := w.workers.tree.Scan()
		if living = Without(living, w.ignored); len(living) > 0 {
			return living, err
		}
	}
	// A tree does not look at a stranger twice, and any process can gain the variable through exec.
	w.workers.tree = workerTree(w.hold)
	living, err := w.workers.tree.Scan()
	return Without(living, w.ignored), err
}

func workerTree(h lease.Hold) *Tree {
	t := newTree()
	t.marked = func(pid lease.PID) bool { return mayWorkFor(h, pid) }
	return t
}

// mayWorkFor is true of a process that has the hold's variable, and of one that is its user's, is new enough, and hides its environment.
func mayWorkFor(h lease.Hold, pid lease.PID) bool {
	env, err := readEnvironment(pid)
	if !errors.Is(err, fs.ErrPermission) {
		return slices.Contains(env, holdAssignment(h.ID))
	}
	owner, _ := Owner(pid)
	s, _ := readStat(pid)
	return owner == h.User.ID && !earlierBoot(h.Tether) && s.start >= h.Tether.Start
}
