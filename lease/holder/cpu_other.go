//go:build !linux

package holder

import (
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// countsChildren says that cpuTime takes in the children that a process has waited for.
const countsChildren = false

func cpuTime(pid lease.PID) (time.Duration, error) {
	p, err := open(pid)
	if err != nil {
		return 0, err
	}
	times, err := p.Times()
	if err != nil {
		return 0, err
	}
	return time.Duration((times.User + times.System) * float64(time.Second)), nil
}
