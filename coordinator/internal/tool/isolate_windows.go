package tool

import "os/exec"

func isolate(command *exec.Cmd) (kill func()) {
	return func() { _ = command.Process.Kill() }
}
