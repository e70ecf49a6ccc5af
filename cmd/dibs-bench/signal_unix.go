//go:build unix

package main

import "syscall"

// freeze leaves a process's connections open and unanswered, as a pulled cable does.
const freeze = syscall.SIGSTOP
