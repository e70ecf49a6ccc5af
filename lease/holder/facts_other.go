//go:build !linux

package holder

import (
	"cmp"
	"fmt"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/lease"
)

func open(pid lease.PID) (*process.Process, error) {
	// Not NewProcess: every read fails by itself if there is no such process.
	return &process.Process{Pid: int32(pid)}, checkPID(pid)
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

func readEnvironment(pid lease.PID) ([]string, error) {
	p, err := open(pid)
	if err != nil {
		return nil, err
	}
	return p.Environ()
}

func nameOf(pid lease.PID) string {
	if p, err := open(pid); err == nil {
		if name, err := p.Name(); err == nil {
			return name
		}
	}
	// gopsutil looks into the process, which another user's may not allow.
	s, _ := readStat(pid)
	return cmp.Or(s.program, "?")
}
