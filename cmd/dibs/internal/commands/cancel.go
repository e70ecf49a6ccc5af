package commands

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) cancelCommand() *cobra.Command {
	var jobs selecting
	command := &cobra.Command{
		Use:   "cancel " + selectingUsage,
		Short: "Take jobs or a run out of the queue, or end them",
		Long: `Take jobs out of the queue or, if they run, send their trees TERM and then KILL, and wait for their end.
None of them starts meanwhile. With --state queued, the jobs and tasks that run are spared.
If a job's box is silent, it is ended when the box speaks again. One HOLD may name a run instead.`,
		RunE: a.onJobs(&jobs, func(command *cobra.Command) error {
			if len(jobs.Jobs) == 1 && len(jobs.States) == 0 {
				return a.cancelOne(command.Context(), jobs.Jobs[0])
			}
			return a.cancelMany(command.Context(), jobs.Selection)
		}),
	}
	jobs.addTo(command)
	a.AddForceFlags(command)
	return command
}

func (a *app) cancelMany(ctx context.Context, jobs protocol.Selection) error {
	acted, err := a.Client.CancelMany(ctx, jobs)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, a.Config.KillGrace+5*time.Second)
	defer cancel()
	acted.Ending = slices.DeleteFunc(acted.Ending, func(id lease.HoldID) bool {
		_, _ = a.Client.Wait(waiting, string(id)) // the next call says how it is
		reply, _ := a.Client.Job(ctx, string(id))
		return reply.Job.State.Finished()
	})
	if len(acted.Ending) > 0 {
		acted.Notices = append(acted.Notices, "still to end, "+naming(acted.Ending))
	}
	return a.conclude(acted, "cancelled", "cancel")
}

func (a *app) cancelOne(ctx context.Context, name string) error {
	reply, err := a.Client.Cancel(ctx, name)
	if protocol.HasCode(err, protocol.JobNotFound) {
		if found, err := a.cancelRun(ctx, name); found {
			return err
		}
	}
	err = a.orArchived(ctx, err, name, func(found archived) (err error) {
		reply.Job, err = found.finished()
		reply.Unchanged = true
		return err
	})
	job := reply.Job
	if patience := a.Config.KillGrace + 5*time.Second; err == nil && (job.Verdict != nil || job.Counts != nil) {
		if job.Verdict != nil && *job.Verdict == lease.Undecidable {
			patience = time.Second
		}
		job, err = a.awaitJob(ctx, job, cli.Duration{Duration: patience, Given: true})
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
}

// cancelRun reports whether the name is a run's.
func (a *app) cancelRun(ctx context.Context, name string) (found bool, err error) {
	changed, err := a.Client.CancelRun(ctx, name)
	if err != nil {
		return protocol.HasCode(err, protocol.NotAllowed) || protocol.HasCode(err, protocol.ProtocolMismatch) && lease.HoldID(name).Valid(), err
	}
	run := changed.Holds[0]
	waiting, cancel := context.WithTimeout(ctx, a.Config.KillGrace+5*time.Second)
	defer cancel()
	a.Client.Follow(waiting, run.Hold, func(protocol.News) {})
	if waiting.Err() != nil {
		cli.Say(fmt.Sprintf("run %s was cancelled, and has not ended yet; it keeps its cards until it has", run.Hold))
	} else {
		cli.Say(fmt.Sprintf("run %s was cancelled", run.Hold))
	}
	return true, show(a, changed, "")
}
