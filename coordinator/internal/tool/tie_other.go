//go:build !linux

package tool

import "os/exec"

func tie(*exec.Cmd) bool { return false }
