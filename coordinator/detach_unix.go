//go:build unix

package coordinator

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// startSevered starts command in a session of its own, with no mark of a hold, none of our inherited descriptors, and as few of our limits as it can.
func startSevered(command *exec.Cmd, report *os.File) (*os.Process, error) {
	for _, fd := range holder.Inherited() {
		syscall.CloseOnExec(fd)
	}
	if err := holder.Unmark(); err != nil {
		return nil, err
	}
	command.ExtraFiles, command.SysProcAttr = []*os.File{report}, &syscall.SysProcAttr{Setsid: true}
	started := make(chan error)
	go func() {
		// The thread ends with this goroutine, and with it most of what is changed here.
		runtime.LockOSThread()
		holder.Shed()
		started <- command.Start()
	}()
	err := <-started
	return command.Process, err
}

func reportPipe() *os.File {
	const firstExtraFile = 3
	return os.NewFile(firstExtraFile, "start report")
}
