// Package holder identifies processes on this box and judges whether a hold's
// process tree still lives. It says dead only with proof.
package holder

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Facts describe a process to a person. Nothing is decided by Since, which moves with the wall clock.
type Facts struct {
	Name  string
	User  string
	Since time.Time
}

func checkPID(pid lease.PID) error {
	if pid <= 0 || pid > math.MaxInt32 {
		return fmt.Errorf("%d is not a process id", pid)
	}
	return nil
}

// environmentOf is empty for a process that has gone, or hides it.
func environmentOf(pid lease.PID) []string {
	env, _ := readEnvironment(pid)
	return env
}

// HasVariable reports whether a process was started with NAME=VALUE. It is false of one that hides its environment.
func HasVariable(pid lease.PID, assignment string) bool {
	return slices.Contains(environmentOf(pid), assignment)
}

func hasHoldVariable(pid lease.PID, id lease.HoldID) bool {
	return HasVariable(pid, holdAssignment(id))
}

func holdAssignment(id lease.HoldID) string { return lease.HoldVariable + "=" + string(id) }

// Name returns a process as messages show it: "4120 (python)".
func Name(p lease.Process) string { return fmt.Sprintf("%d (%s)", p.PID, nameOf(p.PID)) }

// Without drops the processes whose program is one of names, with or without ".exe".
func Without(processes []lease.Process, names []string) []lease.Process {
	return slices.DeleteFunc(slices.Clone(processes), func(p lease.Process) bool {
		program := nameOf(p.PID)
		return slices.ContainsFunc(names, func(name string) bool { return sameProgram(program, name) || sameProgram(program, name+".exe") })
	})
}

func sameProgram(a, b string) bool {
	return a == b || runtime.GOOS == "windows" && strings.EqualFold(a, b)
}
