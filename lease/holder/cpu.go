package holder

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Workload names the processes of a hold: its holder's, those given here, and all their descendants.
// A timed reservation has no holder, and takes in those that have its variable instead.
type Workload struct {
	Hold lease.Hold
	// Living are as in a Finding, and OnCards are those that a probe has listed.
	Living  []lease.Process
	OnCards []lease.PID
}

// CPUSample is the CPU time that each process of a workload had used at one moment.
type CPUSample struct{ accounts map[lease.Process]cpuAccount }

type cpuAccount struct {
	used time.Duration
	// inherited says that when the process ends, its time is added to another account of the sample.
	inherited bool
}

// Since returns at least the time that was used after an earlier sample. known is false if a process has taken its account with it.
func (s CPUSample) Since(earlier CPUSample) (used time.Duration, known bool) {
	for p, account := range earlier.accounts {
		if _, lives := s.accounts[p]; !lives && !account.inherited {
			return 0, false
		}
	}
	for p, account := range s.accounts {
		used += account.used - earlier.accounts[p].used
	}
	return used, true
}

// CPUTimes samples the workloads from one listing of the processes. It leaves out any that cannot be read in full.
func CPUTimes(loads []Workload) map[lease.HoldID]CPUSample {
	all, err := takeCensus()
	if err != nil {
		return nil
	}
	samples := map[lease.HoldID]CPUSample{}
	for _, load := range loads {
		roots, seen := all.rootsOf(load)
		if !seen {
			continue
		}
		if sample, read := all.sample(roots); read {
			samples[load.Hold.ID] = sample
		}
	}
	return samples
}

// census is every process that can be seen.
type census struct {
	stats    map[lease.PID]stat
	children map[lease.PID][]lease.PID
	// environments are read only when a reservation needs them.
	environments map[lease.PID][]string
}

func takeCensus() (*census, error) {
	listed, err := list()
	if err != nil {
		return nil, err
	}
	c := &census{stats: map[lease.PID]stat{}, children: map[lease.PID][]lease.PID{}}
	for _, s := range listed {
		if s.start == 0 {
			s, err = readStat(s.pid)
			if shortage(err) {
				return nil, err
			} else if err != nil {
				continue
			}
		}
		c.stats[s.pid] = s
		c.children[s.parent] = append(c.children[s.parent], s.pid)
	}
	return c, nil
}

// rootsOf reports whether all that may live of a workload is in the census.
func (c *census) rootsOf(load Workload) (roots []lease.PID, seen bool) {
	h := load.Hold
	if h.Timed() {
		return slices.Concat(load.OnCards, c.withVariable(holdAssignment(h.ID))), seesProcessesOf(h.User.ID)
	}
	for _, p := range slices.Concat([]lease.Process{h.Holder}, h.Descendants, load.Living) {
		if c.stats[p.PID].process() == p {
			roots = append(roots, p.PID)
		} else if Judge(p).Verdict != lease.Dead {
			return nil, false
		}
	}
	return slices.Concat(load.OnCards, roots), len(roots) > 0 && seesProcessesOf(h.User.ID)
}

func (c *census) withVariable(assignment string) (pids []lease.PID) {
	if c.environments == nil {
		c.environments = map[lease.PID][]string{}
		for pid := range c.stats {
			c.environments[pid] = environmentOf(pid)
		}
	}
	for pid, environment := range c.environments {
		if slices.Contains(environment, assignment) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (c *census) sample(roots []lease.PID) (sample CPUSample, read bool) {
	members := map[lease.PID]bool{}
	for pending := roots; len(pending) > 0; pending = pending[1:] {
		if pid := pending[0]; !members[pid] {
			members[pid] = true
			pending = append(pending, c.children[pid]...)
		}
	}
	sample.accounts = map[lease.Process]cpuAccount{}
	for pid := range members {
		s, listed := c.stats[pid]
		if !listed {
			return CPUSample{}, false
		}
		used, err := cpuTime(pid)
		if err == nil {
			sample.accounts[s.process()] = cpuAccount{used: used, inherited: countsChildren && members[s.parent]}
		} else if Judge(s.process()).Verdict != lease.Dead {
			return CPUSample{}, false
		}
	}
	return sample, true
}
