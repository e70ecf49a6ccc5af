package commands

import (
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) reportCommand() *cobra.Command {
	var period reportPeriod
	var by []string
	var asCSV bool
	groupings := []string{"user", "lane", "card"}
	command := &cobra.Command{
		Use:   "report [--since DUR | --from TIME --to TIME | --month YYYY-MM] [--by user|lane|card] [--csv]",
		Short: "Sum up GPU hours, idle time and waits",
		Long: `Sum up GPU hours, idle time and waits, by user, lane and card, for the whole lab.

A hold counts only for its time within the period. A date alone is the midnight at which it begins, in your time zone.
A share counts as its part of the card. IDLE is the part of WATCHED in which a card was held and had no process on it.`,
		Args: cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			switch {
			case asCSV && a.JSON:
				return cli.Usage("give --csv or --json, not both")
			case len(by) == 0 || slices.ContainsFunc(by, func(name string) bool { return !slices.Contains(groupings, name) }):
				return cli.Usage("--by takes user, lane or card")
			}
			query, err := period.query(command.Flags(), time.Now())
			if err != nil {
				return err
			}
			report, err := a.Client.Usage(command.Context(), query)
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
	period.addFlags(command.Flags())
	command.Flags().StringSliceVar(&by, "by", groupings, "the `GROUPS` to list")
	command.Flags().BoolVar(&asCSV, "csv", false, "print one table for a spreadsheet")
	return command
}

// reportPeriod has the three ways to say which time a report covers.
type reportPeriod struct {
	since    cli.Duration
	from, to cli.Moment
	month    string
}

func (p *reportPeriod) addFlags(flags *pflag.FlagSet) {
	p.since.Duration = 7 * 24 * time.Hour
	p.from.Past, p.to.Past = true, true
	flags.Var(&p.since, "since", "count this far back (default 7d)")
	flags.Var(&p.from, "from", "count from this time, such as 2026-11-02 or \"Mon 09:00\" (default 7d before --to)")
	flags.Var(&p.to, "to", "count until this time (default now)")
	flags.StringVar(&p.month, "month", "", "count one calendar month, written as `YYYY-MM`")
}

func (p *reportPeriod) query(flags *pflag.FlagSet, now time.Time) (q protocol.UsageQuery, err error) {
	since, month := flags.Changed("since"), flags.Changed("month")
	from, to := flags.Changed("from"), flags.Changed("to")
	switch {
	case since && month, (since || month) && (from || to):
		return q, cli.Usage("give the period in one way: --since, or --month, or --from and --to")
	case p.since.Duration == 0:
		return q, cli.Usage("--since must be longer than 0")
	case month:
		if q.Since, err = time.ParseInLocation("2006-01", p.month, now.Location()); err != nil {
			return q, cli.Usage("--month takes a year and a month, such as 2026-11")
		}
		q.Until = q.Since.AddDate(0, 1, 0)
	case from && to && !p.to.After(p.from.Time):
		return q, cli.Usage("--to (%s) must be later than --from (%s)", &p.to, &p.from)
	case from:
		q.Since, q.Until = p.from.Time, p.to.Time
	case to:
		q.Since, q.Until = p.to.Add(-p.since.Duration), p.to.Time
	default:
		q.Since = now.Add(-p.since.Duration)
	}
	return q, nil
}
