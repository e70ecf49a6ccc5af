package keeper

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper/early"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func (k *Keeper) spawn(lock *os.File, argv []string) (offspring, error) {
	self, err := os.Executable()
	if err != nil {
		return offspring{}, err
	}
	var theirs link
	var err1, err2 error
	theirs.in, k.link.out, err1 = os.Pipe()
	k.link.in, theirs.out, err2 = os.Pipe()
	defer theirs.in.Close()
	defer theirs.out.Close()
	// This handle is never closed: it keeps the job's name, should the keeper be killed.
	process := windows.CurrentProcess()
	if err := errors.Join(err1, err2, windows.DuplicateHandle(process, windows.Handle(lock.Fd()), process, new(windows.Handle), 0, false, windows.DUPLICATE_SAME_ACCESS)); err != nil {
		return offspring{}, err
	}
	command := exec.Command(self, early.Argument)
	command.Stdin, command.Stdout, command.Stderr, command.SysProcAttr = os.Stdin, os.Stdout, os.Stderr, &syscall.SysProcAttr{}
	// With no console to share, Windows would open a window for the keeper.
	if _, err := windows.GetConsoleCP(); err != nil {
		command.SysProcAttr.CreationFlags = windows.CREATE_NO_WINDOW
	}
	if err := holder.Bequeath(command, theirs.in, k.line.record, lock, theirs.out); err != nil {
		return offspring{}, err
	}
	command.Args = append(command.Args, argv...)
	err = command.Start()
	return offspring{command.Process}, err
}

// inherit opens the handles that holder.Bequeath has named.
func inherit(args []string, n int) (files []*os.File) {
	for _, arg := range args[:min(n, len(args))] {
		if handle, err := strconv.ParseUint(arg, 10, 32); err == nil && windows.SetHandleInformation(windows.Handle(handle), windows.HANDLE_FLAG_INHERIT, windows.HANDLE_FLAG_INHERIT) == nil {
			files = append(files, os.NewFile(uintptr(handle), "inherited"))
		}
	}
	return files
}

// lifelineOf takes the job's handle out of its file, which would close it when it was collected.
func lifelineOf(record, lock *os.File) lifeline {
	var kept windows.Handle
	_ = windows.DuplicateHandle(windows.CurrentProcess(), windows.Handle(lock.Fd()), windows.CurrentProcess(), &kept, 0, true, windows.DUPLICATE_SAME_ACCESS)
	return lifeline{record: record, lockFD: int(kept)}
}

func inheritRun(args []string) (wrapper link, line lifeline, argv []string, err error) {
	const handles = 4
	files := inherit(args, handles)
	if len(files) != handles || len(args) == handles {
		return wrapper, line, nil, errByHand
	}
	return link{in: files[0], out: files[3]}, lifelineOf(files[1], files[2]), args[handles:], nil
}

func inheritJob(args []string) (coordinator link, line lifeline, result *os.File, ok bool) {
	const handles = 5
	files := inherit(args, handles)
	if len(files) != handles {
		return coordinator, line, nil, false
	}
	return link{in: files[0], out: files[4]}, lifelineOf(files[1], files[2]), files[3], true
}

// letGo drops all that the keeper shares with its caller, so that no pipe waits for it and its folder can be deleted.
func (lifeline) letGo() {
	_, _, _, _ = os.Stdin.Close(), os.Stdout.Close(), os.Stderr.Close(), os.Chdir("/")
}

// forReading opens a log again, because here a read would move the position that the job writes at.
func forReading(log *os.File) (*os.File, error) {
	path := make([]uint16, windows.MAX_LONG_PATH)
	if _, err := windows.GetFinalPathNameByHandle(windows.Handle(log.Fd()), &path[0], uint32(len(path)), 0); err != nil {
		return nil, err
	}
	return os.Open(windows.UTF16ToString(path))
}
