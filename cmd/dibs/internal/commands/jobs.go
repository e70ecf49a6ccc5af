package commands

import (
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
	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) jobsCommand() *cobra.Command {
	const inTable, inJSON = 50, 1000
	var query protocol.JobsQuery
	var states []string
	var page int
	var onlyTasks bool
	command := &cobra.Command{
		Use:   "jobs [--state STATE,...] [--lane NAME] [--user NAME] [--limit N] [--page N]",
		Short: "List the jobs: running, then queued, then finished, latest first",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			if onlyTasks {
				return a.listTasks(command.Context())
			}
			if !command.Flags().Changed("limit") {
				if query.Limit = inTable; a.JSON {
					query.Limit = inJSON
				}
			}
			if query.Limit < 1 || page < 1 || page > math.MaxInt32 {
				return cli.Usage("--limit and --page must be at least 1")
			}
			for _, state := range states {
				query.States = append(query.States, lease.JobState(strings.ToLower(strings.TrimSpace(state))))
			}
			query.Skip = (page - 1) * query.Limit
			if err := query.Validate(); err != nil {
				return err
			}
			return a.listJobs(command.Context(), query, page)
		}),
	}
	flags := command.Flags()
	flags.StringSliceVar(&states, "state", nil, "list only those in these `STATES`, such as queued,running or failed")
	flags.StringVar(&query.Lane, "lane", "", "list only the lane with this `NAME`")
	flags.StringVar(&query.User, "user", "", "list only those of the user with this `NAME`")
	flags.Var((*cli.Number)(&query.Limit), "limit", "list `N` on a page (default: 50, or 1000 with --json)")
	page = 1
	flags.Var((*cli.Number)(&page), "page", "list page `N`")
	flags.BoolVar(&onlyTasks, "tasks", false, "instead, list all the tasks of the protocol 6 stores that this box reads")
	for _, other := range []string{"state", "lane", "user", "limit", "page"} {
		command.MarkFlagsMutuallyExclusive("tasks", other)
	}
	return command
}

// listJobs prints JSON as the jobs arrive, because a page of it can be hundreds of megabytes. A table needs them all first.
func (a *app) listJobs(ctx context.Context, query protocol.JobsQuery, number int) error {
	var rows []protocol.Job
	list, left := render.NewJobsJSON(os.Stdout), query
	each := func(job protocol.Job) error {
		left.Limit--
		if a.JSON {
			return list.Add(job)
		}
		rows = append(rows, job)
		return nil
	}
	page, err := a.Client.EachJob(ctx, query, each)
	if err == nil {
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
	case len(rows) == 0:
		cli.Say("no jobs to show")
		return nil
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
