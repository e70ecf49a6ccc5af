package holder

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/dibs-gpu/dibs/lease"
)

func (w *Watch) examineAdopted() Finding {
	root := w.hold.Holder
	if w.adopted == nil {
		w.adopted = newTree(append([]lease.Process{root}, w.hold.Descendants...)...)
		if inOurNamespace(root) {
			w.adopted.marked, w.adopted.markedSince = adoptionMark(root), root.Start
		}
	}
	// The root is judged first: once it is dead it can start nothing that the scan would miss.
	judgement := Judge(root)
	living, err := w.adopted.Scan()
	if judgement.Verdict != lease.Dead {
		return Finding{Judgement: judgement, Living: living}
	}
	if living = Without(living, w.ignored); len(living) > 0 {
		return survivors(living, "the reserved process")
	}
	if err != nil && !errors.Is(err, errMisplaced) {
		return Finding{Judgement: lease.Undecidable.Because("%s, but its children cannot be listed: %v", judgement.Reason, err)}
	}
	return Finding{Judgement: judgement}
}

func (w *Watch) examineRun() Finding {
	h := w.hold
	if w.marked == nil {
		w.marked = holdMark(h.ID) // early, because on Windows this keeps the mark readable
	}
	// The keeper is judged first: once it is dead, the record read next is its last.
	keeper := Judge(h.Holder)
	line, lineErr := readLifeline(w.lifelines, h)
	switch {
	case !line.Ended.IsZero():
		return Finding{Judgement: lease.Dead.Because("its command and every descendant have exited"), Record: line.Record}
	case keeper.Verdict == lease.Alive:
		return Finding{Judgement: keeper, Living: []lease.Process{h.Holder}}
	case earlierBoot(h.Holder) && !line.locked:
		return Finding{Judgement: keeper}
	}

	local := inOurNamespace(h.Holder)
	// A recorded pid of our namespace is followed. One of another is skipped by newTree.
	tree := newTree(line.Descendants...)
	tree.marked = w.marked
	if local {
		tree.markedSince = h.Holder.Start
	}
	living, scanErr := tree.Scan()
	living = Without(living, w.ignored)
	doubted := slices.DeleteFunc(line.Doubted, func(p lease.Process) bool { return Judge(p).Verdict == lease.Dead })
	// Seeing every process, we would have seen any marked one, whatever the lifeline says.
	seesAll := seesProcessesOf(h.User.ID) && (local || seesEveryNamespace())

	switch {
	case line.locked && (len(living) == 0 || keeper.Verdict != lease.Dead):
		return Finding{Judgement: lease.Alive.Because("a process holds its lifeline"), Living: living}
	case len(living) > 0:
		return survivors(living, "the keeper")
	case local && keeper.Verdict != lease.Dead:
		return Finding{Judgement: keeper}
	case scanErr != nil && !errors.Is(scanErr, errMisplaced):
		return Finding{Judgement: lease.Undecidable.Because("its keeper is gone, and %v", scanErr)}
	case predatesBoot(h.Holder):
		return Finding{Judgement: lease.Dead.Because("the box has restarted since its keeper ran")}
	case !readsMarksOf(h.User.ID):
		return Finding{Judgement: lease.Undecidable.Because("its keeper was killed, and the coordinator's user cannot tell which of %s's processes are its", h.User.Name)}
	case lineErr != nil && (!seesAll || !errors.Is(lineErr, fs.ErrNotExist) || h.Holder.IsZero()):
		return Finding{Judgement: lease.Undecidable.Because("its keeper cannot be seen, and its lifeline says nothing: %v", lineErr)}
	case line.Loose && !seesAll && (!local || !allInOurNamespace(line.Descendants)):
		return Finding{Judgement: lease.Undecidable.Because("its keeper was killed in another pid namespace, and some of its processes did not hold the lifeline")}
	case len(doubted) > 0:
		return Finding{Judgement: lease.Undecidable.Because("its keeper was killed, and pid %s, which hides its environment, may be its", Name(doubted[0]))}
	default:
		return Finding{Judgement: lease.Dead.Because("its keeper is gone, its lifeline is unlocked, and none of its processes is left")}
	}
}

func allInOurNamespace(processes []lease.Process) bool {
	return !slices.ContainsFunc(processes, func(p lease.Process) bool { return !inOurNamespace(p) })
}

func survivors(living []lease.Process, outlived string) Finding {
	for _, p := range living {
		if Judge(p).Verdict != lease.Undecidable {
			return Finding{Judgement: lease.Alive.Because("pid %s has outlived %s", Name(p), outlived), Living: living}
		}
	}
	return Finding{Judgement: Judge(living[0]), Living: living}
}
