package holder

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"runtime"
	"slices"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
)

// mark reports whether a process is known to be of some tree, whoever its parent is.
type mark func(lease.PID) bool

// Marked reports whether a process carries a mark of a run or a job.
func Marked(pid lease.PID, id lease.HoldID) bool { return holdMark(id)(pid) }

// Tree follows some processes and their descendants. A process that it has seen
// stays a member when its parent exits.
type Tree struct {
	members map[lease.PID]lease.Process
	// strangers are not read again while they stay listed, so a repeated scan costs one listing.
	strangers map[lease.PID]listing
	// daemons are the coordinators that were started from inside the tree, and their descendants.
	daemons []lease.Process
	// marked, if it is set, also admits a process that started at or after markedSince.
	marked      mark
	markedSince uint64
	// conceals, if it is set, is true of an orphan that may be a member and shows no mark. doubted are those that the last scan found.
	conceals func(stat) bool
	doubted  []lease.Process
	// keeper is no daemon to its own tree, though a job's is to any other.
	keeper lease.PID
}

// scanned is a process as one scan found it.
type scanned struct {
	stat
	listed listing
	marked bool
}

// OwnTree follows this process, which keeps a lifeline, its descendants, and any other processes that are known to be of that run.
func OwnTree(lifeline lease.HoldID, known ...lease.Process) *Tree {
	self, _ := Identify(lease.PID(os.Getpid()))
	t := newTree(append(known, self)...)
	t.keeper, t.marked, t.markedSince = self.PID, keeperMark(lifeline), self.Start
	if len(known) > 0 {
		t.conceals = concealedBeside(known[0], lifeline)
	}
	return t
}

// newTree follows roots.
func newTree(roots ...lease.Process) *Tree {
	t := &Tree{members: map[lease.PID]lease.Process{}, strangers: map[lease.PID]listing{}}
	for _, p := range roots {
		if inOurNamespace(p) {
			t.members[p.PID] = p
		}
	}
	return t
}

var errChurn = errors.New("processes are starting too fast to list")

// Scan returns the members that live, oldest first. An error means that some may be missing.
func (t *Tree) Scan() ([]lease.Process, error) {
	table, err := t.read()
	// The children of whoever has a daemon's pid now are not that daemon's.
	t.daemons = slices.DeleteFunc(t.daemons, func(p lease.Process) bool {
		s, listed := table[p.PID]
		return listed && s.process() != p
	})
	verdicts := map[lease.PID]bool{}
	var belongs func(pid lease.PID) bool
	belongs = func(pid lease.PID) bool {
		s, listed := table[pid]
		if verdict, decided := verdicts[pid]; decided || !listed {
			return verdict
		}
		verdicts[pid] = false // ends a cycle made by a pid that was recycled during the scan
		switch {
		case t.members[pid] == s.process() && (!s.detached || pid == t.keeper):
			verdicts[pid] = true
		case t.members[pid] == s.process(), belongs(s.parent) && table[s.parent].start <= s.start, s.marked:
			// On Windows, what a daemon starts cannot shed the mark.
			ofDaemon := slices.ContainsFunc(t.daemons, func(p lease.Process) bool { return p.PID == s.parent && p.Start <= s.start || p == s.process() })
			if verdicts[pid] = !ofDaemon && (!s.detached || !HasVariable(pid, DaemonMark)); !verdicts[pid] && !slices.Contains(t.daemons, s.process()) {
				t.daemons = append(t.daemons, s.process())
			}
		}
		return verdicts[pid]
	}

	living := map[lease.PID]lease.Process{}
	for pid, s := range table {
		if belongs(pid) && !s.exited {
			living[pid] = s.process()
		}
	}
	t.sortOut(table, verdicts)
	t.daemons = slices.DeleteFunc(t.daemons, func(p lease.Process) bool { return Judge(p).Verdict == lease.Dead })
	for pid, p := range t.members {
		if _, listed := table[pid]; !listed && Judge(p).Verdict != lease.Dead {
			living[pid] = p
		}
	}
	t.members = living
	return slices.SortedFunc(maps.Values(living), oldestFirst), err
}

// sortOut divides the processes that are no members into strangers, and those that have to be read again.
func (t *Tree) sortOut(table map[lease.PID]scanned, members map[lease.PID]bool) {
	var strangers []scanned
	t.doubted = nil
	for pid, s := range table {
		_, listed := table[s.parent]
		switch _, strange := t.strangers[s.parent]; {
		case members[pid]:
		case t.conceals != nil && !s.exited && t.adrift(table, s) && t.conceals(s.stat):
			t.doubted = append(t.doubted, s.process())
		// One whose parent has just vanished is about to get a new parent, which may be a member.
		case listed || s.parent == 0 || strange:
			strangers = append(strangers, s)
		}
	}
	for _, s := range strangers {
		t.strangers[s.pid] = s.listed
	}
}

// adrift reports whether a process's ancestors end in an orphan that is younger than the tree.
func (t *Tree) adrift(table map[lease.PID]scanned, s scanned) bool {
	for range len(table) {
		parent, listed := table[s.parent]
		switch _, strange := t.strangers[s.parent]; {
		case s.start < t.markedSince:
			return false
		case s.parent == 1, parent.exited:
			return true
		case !listed:
			return !strange
		}
		s = parent
	}
	return true
}

// Doubted returns the processes that the last Scan left out, but that may be members. They keep a hold, but are never signalled.
func (t *Tree) Doubted() []lease.Process {
	return slices.SortedFunc(slices.Values(t.doubted), oldestFirst)
}

func oldestFirst(a, b lease.Process) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID))
}

// OrderedStarts says that a later process has a later start. Off Linux a start is by the wall clock, which can be set back.
const OrderedStarts = runtime.GOOS == "linux"

// HasDaemon reports whether the last Scan left out a coordinator that runs.
func (t *Tree) HasDaemon() bool { return len(t.daemons) > 0 }

// read lists the processes until a listing shows nothing new. One listing is not
// enough: a process in it may fork and exit before it, or its mark, is read.
func (t *Tree) read() (map[lease.PID]scanned, error) {
	const rounds = 50
	table := map[lease.PID]scanned{}
	tried := map[lease.PID]listing{}
	var unread error
	for range rounds {
		listed, err := list()
		if err != nil {
			return table, err
		}
		news, strangers := false, make(map[lease.PID]listing, len(t.strangers))
		for _, s := range listed {
			now := s.listing()
			if then, strange := t.strangers[s.pid]; strange && then == now && now != 0 {
				strangers[s.pid] = now
				continue
			}
			if then, again := tried[s.pid]; again && then == now {
				continue
			}
			found, err := t.scan(s)
			// Some sandboxes number the inodes anew for each listing, so only the process itself says whether it is news.
			news = news || err != nil || table[s.pid].process() != found.process()
			if tried[s.pid] = now; err == nil {
				table[s.pid] = found
			} else if shortage(err) {
				unread = err
			}
		}
		if t.strangers = strangers; !news {
			return table, unread
		}
	}
	return table, errChurn
}

// shortage is true of a failure that says nothing of the process which could not be read.
func shortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

func (t *Tree) scan(listed stat) (found scanned, err error) {
	found = scanned{stat: listed, listed: listed.listing()}
	if listed.start == 0 {
		found.stat, err = readStat(listed.pid)
	}
	found.marked = err == nil && t.marked != nil && (found.start >= t.markedSince || !OrderedStarts) && t.members[found.pid] != found.process() && t.marked(found.pid)
	return found, err
}
