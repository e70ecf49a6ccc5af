package commands

import (
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) reportCommand() *cobra.Command {
	since := cli.Duration{Duration: 7 * 24 * time.Hour}
	var by []string
	var asCSV bool
	groupings := []string{"user", "lane", "card"}
	command := &cobra.Command{
		Use:   "report [--since DUR] [--by user|lane|card] [--csv]",
		Short: "Sum up GPU hours, idle time and waits",
		Long: `Sum up GPU hours, idle time and waits, by user, lane and card, for the whole lab.

A share counts as its part of the card. IDLE is the part of WATCHED in which a card was held and had no process on it.`,
		Args: cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			switch {
			case asCSV && a.JSON:
				return cli.Usage("give --csv or --json, not both")
			case since.Duration == 0:
				return cli.Usage("--since must be longer than 0")
			case len(by) == 0 || slices.ContainsFunc(by, func(name string) bool { return !slices.Contains(groupings, name) }):
				return cli.Usage("--by takes user, lane or card")
			}
			report, err := a.Client.Usage(command.Context(), protocol.UsageQuery{Since: time.Now().Add(-since.Duration)})
			if err != nil {
				return err
			}
			if report.Notice != "" {
				defer cli.Say(report.Notice)
			}
			var groups []render.Group
			for i, rows := range []*[]protocol.UsageRow{&report.Users, &report.Lanes, &report.Cards} {
				if slices.Contains(by, groupings[i]) {
					groups = append(groups, render.Group{By: groupings[i], Rows: *rows})
				} else {
					*rows = nil
				}
			}
			switch {
			case asCSV:
				return render.UsageCSV(os.Stdout, groups)
			case report.Total.Holds == 0 && !a.JSON:
				cli.Say("no card was held in that time")
				return nil
			default:
				return show(a, report, render.Usage(report, groups, style()))
			}
		}),
	}
	command.Flags().Var(&since, "since", "count this far back (default 7d)")
	command.Flags().StringSliceVar(&by, "by", groupings, "the `GROUPS` to list")
	command.Flags().BoolVar(&asCSV, "csv", false, "print one table for a spreadsheet")
	return command
}
