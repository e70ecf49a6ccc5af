package holder

import (
	"github.com/dibs-gpu/dibs/lease"
)

// DaemonMark is in the environment of a detached coordinator, and of each job's keeper. A coordinator
// that was started from inside a run is not part of that run, and nor are its jobs.
const DaemonMark = "DIBS_DETACHED=1"

// Finding is the result of examining a hold.
type Finding struct {
	lease.Judgement
	// Living are processes of the hold that were seen. While the first one lives, the verdict cannot become dead.
	Living []lease.Process
	// Record is the keeper's, if it saw its tree end.
	Record Record
	// Untethered says that a timed reservation's tether has ended, and so has the work that was started for it.
	Untethered bool
}

// Watch examines one hold of this box, again and again. It is not safe for concurrent use.
type Watch struct {
	hold      lease.Hold
	lifelines string
	ignored   []string
	adopted   *Tree
	marked    mark
	workers   workers
}

// NewWatch watches a hold whose lifeline, if it has one, is in the folder
// lifelines. Programs named in ignored do not keep a hold once its command is gone.
func NewWatch(hold lease.Hold, lifelines string, ignored []string) *Watch {
	return &Watch{hold: hold, lifelines: lifelines, ignored: ignored}
}

// Examine judges the hold's whole process tree.
func (w *Watch) Examine() Finding {
	switch h := &w.hold; {
	case h.Timed() && h.Tether.IsZero():
		return Finding{Judgement: lease.Alive.Because("a reservation lasts until its deadline")}
	case h.Timed():
		return w.examineTethered()
	case h.Adopts():
		return w.examineAdopted()
	default:
		return w.examineRun()
	}
}
