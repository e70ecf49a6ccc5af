//go:build unix

package tool

import (
	"os/exec"
	"syscall"
)

// isolate gives the tool a process group, so that kill also reaches the real tool behind a wrapper script.
func isolate(command *exec.Cmd) (kill func()) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return func() { _ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
}

const shell = "/bin/sh"
