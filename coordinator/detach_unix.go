//go:build unix

package coordinator

import (
	"os"
	"os/exec"
	"syscall"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// startSevered starts command in a session of its own, with no mark of a hold and none of our inherited descriptors.
func startSevered(command *exec.Cmd, report *os.File) (*os.Process, error) {
	for _, fd := range holder.Inherited() {
		syscall.CloseOnExec(fd)
	}
	if err := holder.Unmark(); err != nil {
		return nil, err
	}
	command.ExtraFiles, command.SysProcAttr = []*os.File{report}, &syscall.SysProcAttr{Setsid: true}
	err := command.Start()
	return command.Process, err
}

func reportPipe() *os.File {
	const firstExtraFile = 3
	return os.NewFile(firstExtraFile, "start report")
}
