package coordinator

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/dibs-gpu/dibs/lease/holder"
)

const reportVariable = "DIBS_REPORT"

// startSevered names the report's handle in the environment, since the arguments are the caller's.
func startSevered(command *exec.Cmd, report *os.File) (*os.Process, error) {
	args := command.Args
	command.SysProcAttr = &syscall.SysProcAttr{}
	if err := holder.Bequeath(command, report); err != nil {
		return nil, err
	}
	command.Args, command.Env = args, append(command.Env, reportVariable+"="+command.Args[len(args)])
	return holder.StartApart(command)
}

// reportPipe is nil, which takes no writes, in a process that Detach did not start.
func reportPipe() *os.File {
	handle, err := strconv.ParseUint(os.Getenv(reportVariable), 10, 32)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(handle), "start report")
}
