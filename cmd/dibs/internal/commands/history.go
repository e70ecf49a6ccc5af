package commands

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) historyCommand() *cobra.Command {
	const shownByDefault = 50
	var query protocol.HistoryQuery
	var since cli.Duration
	command := &cobra.Command{
		Use:   "history [--since DUR] [--lane NAME] [--limit N]",
		Short: "List the holds that have ended, and how",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			limited := command.Flags().Changed("limit")
			if limited && query.Limit < 1 {
				return cli.Usage("--limit must be at least 1")
			}
			brief := !limited && !since.Given && !a.JSON
			if brief {
				query.Limit = shownByDefault
			}
			if since.Given {
				query.Since = time.Now().Add(-since.Duration)
			}
			history, err := a.Client.History(command.Context(), query)
			if err != nil {
				return err
			}
			if len(history.Holds) == 0 && !a.JSON {
				cli.Say("no holds to show")
				return nil
			}
			if brief && len(history.Holds) == shownByDefault {
				defer cli.Say("these are the latest; --limit and --since show more")
			}
			return show(a, history, render.History(history, style()))
		}),
	}
	command.Flags().Var(&since, "since", "list those that ended within this long")
	command.Flags().StringVar(&query.Lane, "lane", "", "list only the lane with this `NAME`")
	command.Flags().Var((*cli.Number)(&query.Limit), "limit", "list the latest `N` (default: 50, or all with --since or --json)")
	return command
}
