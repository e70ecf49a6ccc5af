package commands

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) waitCommand() *cobra.Command {
	var limit cli.Duration
	command := &cobra.Command{
		Use:   "wait JOB [--wait DUR]",
		Short: "Wait until a job has finished, and exit with its code",
		Long: `Wait until a job has finished, and exit with its code, which is 124 after its time limit.
A job that was lost or cancelled, and has no code or code 0, gives 1.`,
		Args:              oneJob,
		ValidArgsFunction: cli.Completing(jobIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			reply, err := a.Client.Job(command.Context(), args[0])
			err = a.orArchived(command.Context(), err, args[0], func(found archived) (err error) {
				reply.Job, err = found.finished()
				return err
			})
			if err == nil {
				reply.Job, err = a.awaitJob(command.Context(), reply.Job, limit)
			}
			job := reply.Job
			if err != nil {
				return err
			} else if !job.State.Finished() {
				return protocol.Errorf(protocol.Busy, "the wait ran out: %s", outcomeOf(job)).With("the job goes on; to wait again:  dibs wait " + string(job.ID))
			}
			if err := show(a, job, ""); err != nil || job.State == lease.Succeeded {
				return err
			}
			cli.Say(outcomeOf(job))
			return cli.ExitError{Code: max(*cmp.Or(job.ExitCode, new(0)), cli.ExitFailed)}
		}),
	}
	command.Flags().Var(&limit, "wait", "give up after this long, with exit code 75 (default: no limit)")
	return command
}

// awaitJob returns the job as it is when it has finished, or when the limit has passed.
func (a *app) awaitJob(ctx context.Context, job protocol.Job, limit cli.Duration) (protocol.Job, error) {
	if job.State.Finished() {
		return job, nil
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	if limit.Given {
		defer time.AfterFunc(limit.Duration, cancel).Stop()
	}
	reply, err := a.Client.Wait(waiting, string(job.ID))
	if err != nil && waiting.Err() != nil {
		reply, err = a.Client.Job(ctx, string(job.ID))
	}
	return reply.Job, err
}

func outcomeOf(job protocol.Job) string {
	verb := map[lease.JobState]string{lease.Queued: "is queued", lease.Running: "is running", lease.Cancelled: "was cancelled", lease.TimedOut: "timed out", lease.Lost: "is lost"}[job.State]
	return fmt.Sprintf("job %s %s: %s", job.ID, cmp.Or(verb, string(job.State)), job.Reason)
}
