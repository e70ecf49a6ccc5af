package commands

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	command := &cobra.Command{
		Use:   "status [--watch]",
		Short: "Show every card, who has it, and the queue",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			if watch {
				return a.watchStatus(command.Context())
			}
			status, err := a.Client.Status(command.Context())
			if err != nil {
				return err
			}
			return show(a, status, render.Status(status, time.Now(), style()))
		}),
	}
	command.Flags().BoolVar(&watch, "watch", false, "show it again on each change, and about once a second; with --json, one line each time")
	return command
}

// watchStatus carries on while the coordinator restarts.
func (a *app) watchStatus(ctx context.Context) error {
	watch, screen := protocol.Watch{Queue: render.LongestQueue}, render.ScreenFor(os.Stdout)
	if a.JSON {
		watch.Queue = 0
	}
	for shown := false; ; time.Sleep(time.Second / 2) {
		err := a.Client.Watch(ctx, watch, func(frame protocol.Frame) error {
			shown = true
			return show(a, frame.Status, screen.Redraw(render.Status(*frame.Status, time.Now(), screen.Style())))
		})
		if !shown || !protocol.HasCode(err, protocol.Unavailable) {
			return err
		}
		if !a.JSON {
			_, _ = os.Stdout.WriteString(screen.Redraw("")) // the old picture may be wrong by now
		}
		cli.Say(err.Error())
	}
}
