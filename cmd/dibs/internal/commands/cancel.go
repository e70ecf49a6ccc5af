package commands

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel JOB",
		Short: "Take a job out of the queue, or end it",
		Long: `Take a job out of the queue or, if it runs, send its tree TERM and then KILL, and wait for its end.
If its box is silent, that happens when the box speaks again.`,
		Args:              oneJob,
		ValidArgsFunction: cli.Completing(jobIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			reply, err := a.Client.Cancel(command.Context(), args[0])
			err = a.orArchived(command.Context(), err, args[0], func(found archived) (err error) {
				reply.Job, err = found.finished()
				reply.Unchanged = true
				return err
			})
			job := reply.Job
			if patience := a.Config.KillGrace + 5*time.Second; err == nil && job.Verdict != nil {
				if *job.Verdict == lease.Undecidable {
					patience = time.Second
				}
				job, err = a.awaitJob(command.Context(), job, cli.Duration{Duration: patience, Given: true})
			}
			if err != nil {
				return err
			}
			if reply.Unchanged {
				cli.Say("there is nothing to cancel; " + outcomeOf(job))
			} else {
				cli.Say(outcomeOf(job))
			}
			return show(a, job, "")
		}),
	}
}
