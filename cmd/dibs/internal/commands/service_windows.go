package commands

import (
	"context"
	"os"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/service"
	"github.com/dibs-gpu/dibs/coordinator/client"
)

// installService has nothing to move: the task starts a coordinator of the same user, in the same folders.
func (a *app) installService(ctx context.Context, flags serviceFlags) ([]string, error) {
	if flags.noManager {
		return nil, cli.Usage("on Windows there is only the logon task").With("to start a coordinator without it:  dibs serve --detach")
	}
	task, err := service.Register(ctx)
	if err != nil {
		return nil, err
	}
	// One that a terminal started may end with it.
	before := a.settings(ctx)
	if _, err := a.Client.Stop(ctx); err != nil {
		return nil, err
	}
	notices := []string{"the task " + task + " starts this box's coordinator whenever you log on"}
	err = service.Start(ctx, task)
	for deadline := time.Now().Add(5 * time.Second); err == nil; time.Sleep(50 * time.Millisecond) {
		if failure := a.Client.Connect(ctx); failure == nil || time.Now().After(deadline) {
			err = failure
			break
		}
	}
	// The task cannot run in a logon that has no desktop, as over SSH.
	if err != nil {
		self, _ := os.Executable()
		notices = append(notices, "the task could not be run now, so this command has started the coordinator")
		err = client.New(client.Options{Program: self}).Connect(ctx)
	}
	return append(notices, a.lostSettings(ctx, before, `%APPDATA%\dibs\config.yaml`)...), err
}

func (a *app) uninstallService(ctx context.Context, _ serviceFlags) ([]string, error) {
	if err := service.Unregister(ctx); err != nil {
		return nil, err
	}
	return []string{"the logon task is gone; the coordinator runs on, and the first command after a logon starts the next"}, nil
}
