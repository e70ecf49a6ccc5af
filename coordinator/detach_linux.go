package coordinator

import (
	"os/exec"
	"syscall"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// startSevered starts command in a session of its own, with no mark of a hold and none of our inherited descriptors.
func startSevered(command *exec.Cmd) error {
	for _, fd := range holder.Inherited() {
		syscall.CloseOnExec(fd)
	}
	if err := holder.Unmark(); err != nil {
		return err
	}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return command.Start()
}
