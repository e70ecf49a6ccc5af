package main

import "syscall"

// Windows has no signal that stops a process, so sending these fails. The benchmark needs sh and mkfifo anyway.
const freeze, thaw = syscall.Signal(-1), syscall.Signal(-1)

func newSession() *syscall.SysProcAttr { return nil }

func dropDescriptors() {}
