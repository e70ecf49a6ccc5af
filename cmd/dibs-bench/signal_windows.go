package main

import "syscall"

// Windows has no signal that stops a process, so sending this one fails.
const freeze = syscall.Signal(-1)
