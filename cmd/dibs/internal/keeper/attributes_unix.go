//go:build unix

package keeper

import (
	"encoding/json"
	"os"
	"reflect"
	"runtime"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// A job's limits must not be its keeper's, which they could starve or kill. So a third process takes them on, and then becomes the command.

// failureFD is where that process writes the number of the error, if the exec fails.
const failureFD = 3

// forkExec is syscall.ForkExec with the attributes that the command is to have, or nil for ours.
func forkExec(path string, argv []string, apart bool, attributes *holder.Attributes) (int, error) {
	process := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: apart}}
	if attributes != nil {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		holder.UnblockSignals()
		holder.RestoreFileLimit()
	}
	if attributes == nil || reflect.DeepEqual(attributes, holder.AttributesOf(lease.PID(os.Getpid()))) {
		return syscall.ForkExec(path, argv, process)
	}
	failures, theirs, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer failures.Close()
	wanted, _ := json.Marshal(attributes) // it has only plain fields
	process.Files = append(process.Files, theirs.Fd())
	child, err := syscall.ForkExec("/proc/self/exe", append([]string{"dibs", holder.JobArgument, becomeArgument, string(wanted), path}, argv...), process)
	_ = theirs.Close()
	errno := make([]byte, 1)
	if n, _ := failures.Read(errno); n > 0 {
		offspring(child).wait()
		return 0, syscall.Errno(errno[0])
	}
	return child, err
}

// become takes the attributes, the command's path and its arguments. It must run on the main thread.
func become(args []string) {
	var attributes holder.Attributes
	if len(args) < 3 || json.Unmarshal([]byte(args[0]), &attributes) != nil {
		return
	}
	syscall.CloseOnExec(failureFD)
	attributes.Assume()
	errno, _ := syscall.Exec(args[1], args[2:], os.Environ()).(syscall.Errno) //nolint:errorlint // it is never wrapped
	_, _ = syscall.Write(failureFD, []byte{byte(errno)})
	os.Exit(ExitNotExecutable)
}
