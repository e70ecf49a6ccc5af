//go:build !linux

package coordinator

import (
	"errors"
	"os/exec"
)

func startSevered(*exec.Cmd) error { return errors.ErrUnsupported }
