package tool

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"
)

// isolate keeps the tool from opening a window, and gives a line for cmd.exe to it as it was written.
func isolate(command *exec.Cmd) (kill func()) {
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
	if len(command.Args) == 3 && command.Args[0] == shell {
		command.SysProcAttr.CmdLine = shell + ` /d /s /c "` + command.Args[2] + `"`
	}
	return func() { _ = command.Process.Kill() }
}

const shell = "cmd.exe"
