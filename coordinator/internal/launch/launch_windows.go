package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// WithOwnGroups returns a: a job here has the coordinator's own token.
func (a Account) WithOwnGroups() Account { return a }

// Check refuses to give a job more rights than it was submitted with, or fewer.
func (a Account) Check() error {
	switch elevated := windows.GetCurrentProcessToken().IsElevated(); {
	case elevated && !a.Elevated:
		return errors.New("the coordinator is elevated, and would run the job as an administrator; run dibs stop, and then any dibs command in an ordinary terminal")
	case !elevated && a.Elevated:
		return errors.New("the coordinator is not elevated, so the job would not be either; submit it from an ordinary terminal, or run dibs stop and then any dibs command in an elevated one")
	default:
		return nil
	}
}

// Spawn starts program, which is a dibs, as the keeper of a job. The keeper outlives this process.
func Spawn(program, lifelines string, id lease.HoldID, as Account, files Files) (*Keeper, error) {
	if as.User != holder.Self() {
		return nil, fmt.Errorf("this coordinator cannot become user %s", as.User)
	}
	_ = os.Remove(holder.LifelinePath(lifelines, id)) // that of a keeper which never started it
	record, lock, err := holder.CreateLifeline(lifelines, id)
	if err != nil {
		return nil, err
	}
	defer record.Close()
	defer lock.Close()
	k := &Keeper{}
	theirOrders, orders, err1 := os.Pipe()
	replies, theirReplies, err2 := os.Pipe()
	k.orders, k.replies = orders, replies
	defer theirOrders.Close()
	defer theirReplies.Close()
	command := &exec.Cmd{
		Path: program, Args: []string{"dibs", holder.JobArgument, string(id)}, Dir: "/", Env: []string{holder.DaemonMark},
		Stdout: files.Stdout, Stderr: files.Stderr, SysProcAttr: &syscall.SysProcAttr{},
	}
	var process *os.Process
	if err = errors.Join(err1, err2); err == nil {
		err = holder.Bequeath(command, theirOrders, record, lock, files.Result, theirReplies)
	}
	if err == nil {
		process, err = holder.StartApart(command)
	}
	if err == nil {
		k.Process, err = holder.Identify(lease.PID(process.Pid))
		_ = process.Release()
	}
	if err != nil {
		k.Dismiss()
		return nil, err
	}
	return k, nil
}
