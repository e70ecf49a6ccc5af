package tool

import (
	"os/exec"
	"syscall"
)

// tie has an isolated command killed when its parent is.
func tie(command *exec.Cmd) bool {
	command.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return true
}
