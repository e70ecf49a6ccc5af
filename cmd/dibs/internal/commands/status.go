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
	var watch, groups, mine bool
	var view render.View
	command := &cobra.Command{
		Use:   "status [--mine] [--lane NAME] [--verbose] [--watch | --groups]",
		Short: "Show every card, who has it, and the queue",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) (err error) {
			switch {
			case watch && groups:
				return cli.Usage("give --watch or --groups, not both")
			case command.Flags().Changed("lane") && view.Lane == "":
				return cli.Usage("--lane is empty")
			case groups && (mine || view.Lane != ""):
				return cli.Usage("--groups shows nobody's work, so it takes neither --mine nor --lane")
			}
			if mine {
				view.User, err = ownName()
			}
			if err != nil {
				return err
			}
			if watch {
				return a.watchStatus(command.Context(), view)
			}
			status, err := a.Client.ShortStatus(command.Context(), a.listed(view))
			if err != nil {
				return err
			}
			if groups {
				return show(a, status, render.Groups(status, style()))
			}
			return a.showStatus(status, view, render.Status(status, view, time.Now(), style()))
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&mine, "mine", false, "show only your own holds, requests and bookings")
	flags.StringVar(&view.Lane, "lane", "", "show only those of the lane with this `NAME`")
	flags.BoolVar(&view.Verbose, "verbose", false, "show every holder, request and column, and why each request waits in full")
	flags.BoolVar(&watch, "watch", false, "show it again on each change, and about once a second; with --json, one line each time")
	flags.BoolVar(&groups, "groups", false, "show which cards are well connected, and each box's cores and RAM")
	return command
}

// listed is how many requests to ask for under each box, or zero for all. One's own may be anywhere in the queue.
func (a *app) listed(view render.View) int {
	if a.JSON || view.Verbose || view.Filters() {
		return 0
	}
	return render.LongestQueue
}

func (a *app) showStatus(status protocol.Status, view render.View, page string) error {
	if a.JSON && view.Filters() {
		return render.JSON(os.Stdout, view.Select(status))
	}
	return show(a, status, page)
}

// watchStatus carries on while the coordinator restarts.
func (a *app) watchStatus(ctx context.Context, view render.View) error {
	watch, screen := protocol.Watch{Queue: a.listed(view)}, render.ScreenFor(os.Stdout)
	for shown := false; ; time.Sleep(time.Second / 2) {
		err := a.Client.Watch(ctx, watch, func(frame protocol.Frame) error {
			shown = true
			page := render.Status(*frame.Status, view, time.Now(), screen.Style())
			return a.showStatus(*frame.Status, view, screen.Redraw(page))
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
