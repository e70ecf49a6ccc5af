// Package holder identifies processes on this box and judges whether a hold's
// process tree still lives. It says dead only with proof.
package holder

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/lease"
)

// Facts describe a process to a person. Nothing is decided by Since, which moves with the wall clock.
type Facts struct {
	Name  string
	User  string
	Since time.Time
}

func open(pid lease.PID) (*process.Process, error) {
	if pid <= 0 || pid > math.MaxInt32 {
		return nil, fmt.Errorf("%d is not a process id", pid)
	}
	// Not NewProcess: its existence check is wrong under hidepid, and every read fails by itself.
	return &process.Process{Pid: int32(pid)}, nil
}

// Describe returns the facts of a process that can be seen from here.
func Describe(pid lease.PID) (Facts, error) {
	p, err := open(pid)
	if err != nil {
		return Facts{}, err
	}
	created, err := p.CreateTime()
	if err != nil {
		return Facts{}, fmt.Errorf("cannot read pid %d: %w", pid, err)
	}
	facts := Facts{Name: nameOf(pid), Since: time.UnixMilli(created)}
	if facts.User, err = p.Username(); err != nil {
		id, err := Owner(pid)
		return Facts{Name: facts.Name, User: string(id), Since: facts.Since}, err
	}
	return facts, nil
}

func hasVariable(pid lease.PID, assignment string) bool {
	p, err := open(pid)
	if err != nil {
		return false
	}
	env, _ := p.Environ()
	return slices.Contains(env, assignment)
}

func hasHoldVariable(pid lease.PID, id lease.HoldID) bool {
	return hasVariable(pid, lease.HoldVariable+"="+string(id))
}

func nameOf(pid lease.PID) string {
	if p, err := open(pid); err == nil {
		if name, err := p.Name(); err == nil {
			return name
		}
	}
	return "?"
}

// Name returns a process as messages show it: "4120 (python)".
func Name(p lease.Process) string { return fmt.Sprintf("%d (%s)", p.PID, nameOf(p.PID)) }

// Without drops the processes whose program is one of names, with or without ".exe".
func Without(processes []lease.Process, names []string) []lease.Process {
	return slices.DeleteFunc(slices.Clone(processes), func(p lease.Process) bool {
		name := nameOf(p.PID)
		return slices.Contains(names, name) || slices.Contains(names, strings.TrimSuffix(name, ".exe"))
	})
}
