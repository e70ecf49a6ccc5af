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
	var watch, groups bool
	command := &cobra.Command{
		Use:   "status [--watch | --groups]",
		Short: "Show every card, who has it, and the queue",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			if watch && groups {
				return cli.Usage("give --watch or --groups, not both")
			}
			if watch {
				return a.watchStatus(command.Context())
			}
			status, err := a.Client.ShortStatus(command.Context(), a.listed())
			if err != nil {
				return err
			}
			if groups {
				return show(a, status, render.Groups(status, style()))
			}
			return show(a, status, render.Status(status, time.Now(), style()))
		}),
	}
	command.Flags().BoolVar(&watch, "watch", false, "show it again on each change, and about once a second; with --json, one line each time")
	command.Flags().BoolVar(&groups, "groups", false, "show which cards are well connected, and each box's cores and RAM")
	return command
}

// listed is how many requests to ask for under each box. JSON has them all.
func (a *app) listed() int {
	if a.JSON {
		return 0
	}
	return render.LongestQueue
}

// watchStatus carries on while the coordinator restarts.
func (a *app) watchStatus(ctx context.Context) error {
	watch, screen := protocol.Watch{Queue: a.listed()}, render.ScreenFor(os.Stdout)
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
