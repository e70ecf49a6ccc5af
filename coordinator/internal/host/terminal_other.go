//go:build !linux

package host

import (
	"errors"

	"github.com/dibs-gpu/dibs/lease"
)

func (local) TerminalOf(lease.PID) lease.Process { return lease.Process{} }

func (local) WriteTerminal(lease.Process, string) error { return errors.ErrUnsupported }
