package holder

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
)

// CreateLifeline makes a hold's lifeline. The record is written through record. lock is its Job Object, for the tree to inherit.
func CreateLifeline(dir string, id lease.HoldID) (record, lock *os.File, err error) {
	// By way of a Root, a file is opened so that others can still delete it.
	root, err := os.OpenRoot(dir)
	if err == nil {
		defer root.Close()
		record, err = root.OpenFile(string(id), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot create a lifeline in %s: %w", dir, err)
	}
	var handle windows.Handle
	if err = (Record{}).Write(record); err == nil {
		handle, err = createJob(string(id))
	}
	if err != nil {
		_, _ = record.Close(), os.Remove(LifelinePath(dir, id))
		return nil, nil, err
	}
	return record, os.NewFile(uintptr(handle), "Job Object"), nil
}

func readLifeline(dir string, h lease.Hold) (lifeline, error) {
	file, err := os.OpenInRoot(dir, string(h.ID))
	if err != nil {
		return lifeline{}, err
	}
	defer file.Close()
	record, err := readRecord(file)
	return lifeline{Record: record}, err
}

// Bequeath has a command inherit files, and adds their handles to its arguments. It inherits no others.
func Bequeath(command *exec.Cmd, files ...*os.File) error {
	for _, file := range files {
		handle := windows.Handle(file.Fd())
		if err := windows.SetHandleInformation(handle, windows.HANDLE_FLAG_INHERIT, windows.HANDLE_FLAG_INHERIT); err != nil {
			return fmt.Errorf("cannot pass on %s: %w", file.Name(), err)
		}
		command.SysProcAttr.AdditionalInheritedHandles = append(command.SysProcAttr.AdditionalInheritedHandles, syscall.Handle(handle))
		command.Args = append(command.Args, strconv.FormatUint(uint64(handle), 10))
	}
	return nil
}

// StartApart starts a command with a console of its own that has no window. It leaves the caller's
// Job Object if that allows it, since terminals and SSH servers kill theirs when they close.
func StartApart(command *exec.Cmd) (process *os.Process, err error) {
	for _, flags := range []uint32{windows.CREATE_BREAKAWAY_FROM_JOB, 0} {
		attempt := &exec.Cmd{Path: command.Path, Args: command.Args, Dir: command.Dir, Env: command.Env, Stdout: command.Stdout, Stderr: command.Stderr, SysProcAttr: command.SysProcAttr}
		attempt.SysProcAttr.CreationFlags = windows.CREATE_NO_WINDOW | flags
		if err = attempt.Start(); !errors.Is(err, windows.ERROR_ACCESS_DENIED) {
			return attempt.Process, err
		}
	}
	return nil, err
}
