//go:build unix

package main

import (
	"syscall"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// freeze leaves a process's connections open and unanswered, as a pulled cable does.
const freeze, thaw = syscall.SIGSTOP, syscall.SIGCONT

func newSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func dropDescriptors() {
	for _, fd := range holder.Inherited() {
		syscall.CloseOnExec(fd)
	}
}
