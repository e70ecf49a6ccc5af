package holder

import (
	"cmp"
	"fmt"
)

// Attributes are what a command takes from its shell, beside the environment, the folder and the umask. Only Linux has them.
type Attributes struct {
	// Limits are indexed by the kernel's numbers for the resources.
	Limits []Limit `json:"limits"`
	Nice   int     `json:"nice,omitempty"`
	// Policy is the scheduler's, and RealTime the priority within it.
	Policy   uint32 `json:"policy,omitempty"`
	RealTime uint32 `json:"real_time,omitempty"`
	// CPUs is a list such as 0-3,6.
	CPUs string `json:"cpus,omitempty"`
	// Memory is the NUMA policy, such as bind:0.
	Memory      string `json:"memory,omitempty"`
	IO          int    `json:"io,omitempty"`
	OOM         int    `json:"oom,omitempty"`
	Personality uint64 `json:"personality,omitempty"`

	NoHugePages     bool `json:"no_huge_pages,omitempty"`
	NoNewPrivileges bool `json:"no_new_privileges,omitempty"`
	// Ignored has a bit for each signal that is ignored, the lowest for signal 1.
	Ignored uint32 `json:"ignored,omitempty"`
}

// Limit is a resource limit. The largest value means none.
type Limit struct {
	Name string `json:"name"`
	Soft uint64 `json:"soft"`
	Hard uint64 `json:"hard"`
}

// The names of limits, as /proc gives them.
const (
	locksLimit = "file locks"
	niceLimit  = "nice priority"
)

const idlePolicy = 5

// Denies lists what a process with these attributes cannot give a child of wanted.
func (a Attributes) Denies(wanted Attributes) (denied []string) {
	leastNice := a.Nice
	for i, limit := range a.Limits[:min(len(a.Limits), len(wanted.Limits))] {
		if limit.Name == niceLimit {
			leastNice = min(a.Nice, 20-int(min(limit.Hard, 40)))
		}
		if limit.Name != locksLimit && limit.Hard < wanted.Limits[i].Soft {
			denied = append(denied, fmt.Sprintf("a hard limit on %s of %d", limit.Name, limit.Hard))
		}
	}
	if leastNice > wanted.Nice {
		denied = append(denied, fmt.Sprintf("nice %d", a.Nice))
	}
	if a.Policy == idlePolicy && wanted.Policy != idlePolicy {
		denied = append(denied, "the scheduler's idle policy")
	}
	if a.NoNewPrivileges && !wanted.NoNewPrivileges {
		denied = append(denied, "no_new_privs, under which sudo fails")
	}
	return denied
}

// Within is for attributes that this box has not seen their user have. It keeps only those that ask for no more than ceiling has, and that mean the same on any box.
func (a Attributes) Within(ceiling Attributes) Attributes {
	limits := append([]Limit{}, ceiling.Limits...)
	for i := range min(len(limits), len(a.Limits)) {
		limits[i].Hard = min(limits[i].Hard, a.Limits[i].Hard)
		limits[i].Soft = min(limits[i].Hard, a.Limits[i].Soft)
	}
	if a.RealTime > 0 {
		a.Policy, a.RealTime = 0, 0
	}
	a.Limits, a.CPUs, a.Memory = limits, ceiling.CPUs, cmp.Or(ceiling.Memory, "default")
	a.Nice, a.OOM = max(a.Nice, ceiling.Nice), max(a.OOM, ceiling.OOM)
	return a
}
