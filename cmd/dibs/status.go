package main

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	command := &cobra.Command{
		Use:   "status [--watch]",
		Short: "Show every card, who has it, and the queue",
		Args:  cobra.NoArgs,
		RunE: a.action(func(command *cobra.Command, _ []string) error {
			if watch {
				return a.watchStatus(command.Context())
			}
			return a.showStatus(command.Context(), "")
		}),
	}
	command.Flags().BoolVar(&watch, "watch", false, "show it again every second; with --json, one line each time")
	return command
}

func (a *app) showStatus(ctx context.Context, before string) error {
	status, err := a.client.Status(ctx)
	if err != nil {
		return err
	}
	return show(a, status, before+render.Status(status, time.Now(), style()))
}

// watchStatus carries on while the coordinator restarts.
func (a *app) watchStatus(ctx context.Context) error {
	const clearScreen = "\x1b[H\x1b[2J"
	between := "\n"
	if term.IsTerminal(int(os.Stdout.Fd())) {
		between = clearScreen
	}
	for shown := false; ; time.Sleep(time.Second) {
		switch err := a.showStatus(ctx, between); {
		case err == nil:
			shown = true
		case shown && protocol.HasCode(err, protocol.Unavailable):
			say(err.Error())
		default:
			return err
		}
	}
}
