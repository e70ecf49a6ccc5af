package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) jobsCommand() *cobra.Command {
	const inTable, inJSON = 50, 1000
	var query protocol.JobsQuery
	var states []string
	var page int
	var onlyTasks, asCSV bool
	since, until := cli.Moment{Past: true}, cli.Moment{Past: true}
	command := &cobra.Command{
		Use:               "jobs [ARRAY] [flags]",
		Short:             "List the jobs: running, then queued, then finished, latest first",
		Long:              "List the jobs: running, then queued, then finished, latest first. An array is one row. Given an array, list its tasks.",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cli.Completing(jobIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			query.Array, query.Since, query.Until = strings.Join(args, ""), since.Time, until.Time
			switch {
			case len(args) == 1 && (query.Array == "" || onlyTasks):
				return cli.Usage("name one array, without --tasks")
			case onlyTasks:
				return a.listTasks(command.Context())
			case asCSV && a.JSON:
				return cli.Usage("give --csv or --json, not both")
			case command.Flags().Changed("limit"):
			case asCSV:
				query.Limit = protocol.MostJobsListed
			case a.JSON:
				query.Limit = inJSON
			default:
				query.Limit = inTable
			}
			if query.Limit < 1 || page < 1 || page > math.MaxInt32 {
				return cli.Usage("--limit and --page must be at least 1")
			}
			query.States = statesOf(states)
			query.Skip = (page - 1) * query.Limit
			if err := query.Validate(); err != nil {
				return err
			}
			if !a.JSON && !asCSV && since.String()+until.String() != "" {
				cli.Say(fmt.Sprintf("from %s to %s", cmp.Or(since.String(), "the start"), cmp.Or(until.String(), "now")))
			}
			return a.listJobs(command.Context(), query, page, asCSV)
		}),
	}
	flags := command.Flags()
	flags.StringSliceVar(&states, "state", nil, "list only those in these `STATES`, such as queued,running or failed")
	flags.StringVar(&query.Lane, "lane", "", "list only the lane with this `NAME`")
	flags.StringVar(&query.User, "user", "", "list only those of the user with this `NAME`")
	flags.Var(&since, "since", "leave out those that had ended by this time, or this long ago")
	flags.Var(&until, "until", "leave out those that were submitted after this time")
	flags.StringVar(&query.Text, "grep", "", "list only those with this `TEXT` in their command, note, lane or key")
	flags.BoolVar(&asCSV, "csv", false, "print a table for a spreadsheet")
	flags.Var((*cli.Number)(&query.Limit), "limit", "list `N` on a page (default: 50, 1000 with --json, or 100000 with --csv)")
	page = 1
	flags.Var((*cli.Number)(&page), "page", "list page `N`")
	flags.BoolVar(&onlyTasks, "tasks", false, "instead, list all the tasks of the protocol 6 stores that this box reads")
	for _, other := range []string{"state", "lane", "user", "limit", "page", "since", "until", "grep", "csv"} {
		command.MarkFlagsMutuallyExclusive("tasks", other)
	}
	return command
}

// listJobs prints JSON and CSV as the jobs arrive, because a page of those can be hundreds of megabytes. A table needs them all first.
func (a *app) listJobs(ctx context.Context, query protocol.JobsQuery, number int, asCSV bool) error {
	var rows []protocol.Job
	list, sheet, left := render.NewJobsJSON(os.Stdout), render.NewJobsCSV(os.Stdout), query
	each := func(job protocol.Job) error {
		left.Limit--
		if a.JSON {
			return list.Add(job)
		} else if asCSV {
			return sheet.Add(job)
		}
		rows = append(rows, job)
		return nil
	}
	page, err := a.Client.EachJob(ctx, query, each)
	if err == nil && query.Array == "" {
		err = a.addArchives(ctx, left, &page)
	}
	for i := 0; err == nil && i < len(page.Jobs); i++ {
		err = each(page.Jobs[i])
	}
	if err != nil {
		return err
	}
	if page.Notice != "" {
		cli.Say(page.Notice)
	}
	if page.More {
		defer cli.Say(fmt.Sprintf("there are more; --page %d shows the next, and --state or --limit others", number+1))
	}
	switch {
	case a.JSON:
		return list.End(page)
	case asCSV:
		return sheet.End()
	case len(rows) == 0:
		cli.Say("no jobs to show")
		return nil
	case query.Array != "":
		return show(a, page, render.ArrayTasks(rows, time.Now(), style()))
	default:
		return show(a, page, render.Jobs(rows, time.Now(), style()))
	}
}

// oneJob refuses an empty JOB, which is a script's unset variable.
func oneJob(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return errors.New("name one job, by its id or by your --id for it")
	}
	return nil
}
