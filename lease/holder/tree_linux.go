package holder

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/dibs-gpu/dibs/lease"
)

// Tree follows some processes and their descendants. A process that it has seen
// stays a member when its parent exits.
type Tree struct {
	members map[lease.PID]lease.Process
	// strangers are not read again while they stay listed, so a repeated scan costs one directory listing.
	strangers map[lease.PID]bool
	// daemons are the coordinators that were started from inside the tree.
	daemons []lease.Process
	// marked, if it is set, also admits a process that started at or after markedSince.
	marked      func(lease.PID) bool
	markedSince uint64
	// keeper is no daemon to its own tree, though a job's is to any other.
	keeper lease.PID
}

// OwnTree follows this process and its descendants.
func OwnTree() *Tree {
	self, _ := Identify(lease.PID(os.Getpid()))
	t := NewTree(self)
	t.keeper = self.PID
	return t
}

// NewTree follows roots.
func NewTree(roots ...lease.Process) *Tree {
	t := &Tree{members: map[lease.PID]lease.Process{}, strangers: map[lease.PID]bool{}}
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
	verdicts := map[lease.PID]bool{}
	var belongs func(pid lease.PID) bool
	belongs = func(pid lease.PID) bool {
		s, listed := table[pid]
		if verdict, decided := verdicts[pid]; decided || !listed {
			return verdict
		}
		verdicts[pid] = false // ends a cycle made by a pid that was recycled during the scan
		switch {
		case t.members[pid] == s.process() && (s.session != pid || pid == t.keeper):
			verdicts[pid] = true
		case t.members[pid] == s.process(), belongs(s.parent) && table[s.parent].start <= s.start, t.marked != nil && s.start >= t.markedSince && t.marked(pid):
			if verdicts[pid] = s.session != pid || !hasVariable(pid, DaemonMark); !verdicts[pid] {
				t.daemons = append(t.daemons, s.process())
			}
		}
		return verdicts[pid]
	}

	living := map[lease.PID]lease.Process{}
	for pid, s := range table {
		if belongs(pid) && !s.exited() {
			living[pid] = s.process()
		}
	}
	for pid, s := range table {
		// One whose parent has just vanished is about to get a new parent, which may be a member.
		if _, listed := table[s.parent]; !verdicts[pid] && (listed || s.parent == 0 || t.strangers[s.parent]) {
			t.strangers[pid] = true
		}
	}
	for pid, p := range t.members {
		if _, listed := table[pid]; !listed && Judge(p).Verdict != lease.Dead {
			living[pid] = p
		}
	}
	t.members = living
	return slices.SortedFunc(maps.Values(living), func(a, b lease.Process) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID))
	}), err
}

// HasDaemon reports whether a coordinator that Scan left out still runs.
func (t *Tree) HasDaemon() bool {
	t.daemons = slices.DeleteFunc(t.daemons, func(p lease.Process) bool { return Judge(p).Verdict == lease.Dead })
	return len(t.daemons) > 0
}

// read lists /proc until a listing shows nothing new. One listing is not
// enough: a process in it may fork and exit before it is read.
func (t *Tree) read() (map[lease.PID]stat, error) {
	const rounds = 50
	table := map[lease.PID]stat{}
	tried := map[lease.PID]bool{}
	for range rounds {
		pids, err := listPIDs()
		if err != nil {
			return table, err
		}
		before := len(tried)
		strangers := make(map[lease.PID]bool, len(t.strangers))
		for _, pid := range pids {
			if t.strangers[pid] {
				strangers[pid] = true
			} else if !tried[pid] {
				tried[pid] = true
				if s, err := readStat(pid); err == nil {
					table[pid] = s
				}
			}
		}
		t.strangers = strangers
		if len(tried) == before {
			return table, nil
		}
	}
	return table, errChurn
}
