package main

import (
	"os/exec"
)

const detachArgument = "detach"

// detachment is what a grandchild keeps of what it has inherited.
type detachment string

const (
	withDescriptors detachment = "descriptors"
	// bare has no environment either.
	bare detachment = "bare"
)

// detach is a command that starts shellJob in a session of its own, and exits.
func detach(how detachment, dir string) error {
	child := exec.Command(shellJob[0], shellJob[1], shellJob[2], dir)
	if child.SysProcAttr = newSession(); how == bare {
		child.Env = []string{}
		dropDescriptors()
	}
	return child.Start()
}
