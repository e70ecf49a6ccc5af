package commands

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) waitCommand() *cobra.Command {
	var jobs selecting
	var limit cli.Duration
	command := &cobra.Command{
		Use:   "wait (" + selectingUsage + ") [--wait DUR]",
		Short: "Wait until jobs have finished, and exit with their outcome",
		Long: `Wait until a job has finished, and exit with its code, which is 124 after its time limit.
A job that was lost or cancelled, and has no code or code 0, gives 1.
An array, several jobs or a filter give 0 if all succeeded, and otherwise 1. A filter covers finished jobs too.`,
		RunE: a.onJobs(&jobs, func(command *cobra.Command) error {
			if len(jobs.Jobs) == 1 {
				return a.waitForOne(command.Context(), jobs.Jobs[0], limit)
			}
			return a.waitForMany(command.Context(), jobs.Selection, limit)
		}),
	}
	jobs.addTo(command)
	command.Flags().Var(&limit, "wait", "give up after this long, with exit code 75 (default: no limit)")
	return command
}

func (a *app) waitForOne(ctx context.Context, name string, limit cli.Duration) error {
	a.SayIfAnothers(ctx, name)
	reply, err := a.Client.Job(ctx, name)
	err = a.orArchived(ctx, err, name, func(found archived) (err error) {
		reply.Job, err = found.finished()
		return err
	})
	jobs := []protocol.Job{reply.Job}
	if err == nil {
		err = a.awaitAll(ctx, jobs, limit)
	}
	job := jobs[0]
	if err != nil {
		return err
	} else if !job.State.Finished() {
		return protocol.Errorf(protocol.Busy, "the wait ran out: %s", outcomeOf(job)).With("the job goes on; to wait again:  dibs wait " + string(job.ID))
	}
	if err := show(a, job, ""); err != nil || job.State == lease.Succeeded {
		return err
	}
	if job.Counts != nil {
		cli.Say(outcomeOf(job), "to see its tasks:  dibs jobs "+string(job.ID), "to run again those that did not succeed:  dibs retry "+string(job.ID))
	} else {
		cli.Say(outcomeOf(job))
	}
	return cli.ExitError{Code: max(*cmp.Or(job.ExitCode, new(0)), cli.ExitFailed)}
}

func (a *app) waitForMany(ctx context.Context, s protocol.Selection, limit cli.Duration) error {
	const mostNamed = 10
	jobs, err := a.Client.Select(ctx, s)
	if err == nil {
		err = a.awaitAll(ctx, jobs, limit)
	}
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(jobs, func(j protocol.Job) bool { return !j.State.Finished() }); at >= 0 {
		return protocol.Errorf(protocol.Busy, "the wait ran out: %s", outcomeOf(jobs[at])).With("the jobs go on; to see them:  dibs jobs")
	}
	if len(jobs) == 0 {
		cli.Say("there is nothing to wait for")
	}
	list := protocol.Jobs{Jobs: append([]protocol.Job{}, jobs...)}
	list.Stamp()
	bad := slices.DeleteFunc(jobs, func(j protocol.Job) bool { return j.State == lease.Succeeded })
	if err := show(a, list, ""); err != nil || len(bad) == 0 {
		return err
	}
	for _, job := range bad[:min(len(bad), mostNamed)] {
		cli.Say(outcomeOf(job))
	}
	cli.Say(fmt.Sprintf("%d of %d jobs did not succeed", len(bad), len(list.Jobs)))
	return cli.ExitError{Code: cli.ExitFailed}
}

// awaitAll brings each job up to how it has finished, or to how it is when the limit has passed. On a terminal it shows how far they have come.
func (a *app) awaitAll(ctx context.Context, jobs []protocol.Job, limit cli.Duration) (err error) {
	const redrawEvery = time.Second / 2
	deadline, bar := time.Now().Add(limit.Duration), render.BarFor(os.Stderr, jobs)
	defer bar.Clear()
	for i := 0; i < len(jobs) && err == nil; {
		span := cli.Duration{Duration: max(0, time.Until(deadline)), Given: limit.Given}
		last := bar == nil || limit.Given && span.Duration <= redrawEvery
		if !last {
			span = cli.Duration{Duration: redrawEvery, Given: true}
		}
		var job protocol.Job
		// The end of a short wait may fall into a restart.
		if job, err = a.awaitJob(ctx, jobs[i], span); !last && protocol.HasCode(err, protocol.Unavailable) {
			time.Sleep(redrawEvery)
			job, err = jobs[i], nil
		}
		jobs[i] = job
		bar.Draw(jobs)
		if last || job.State.Finished() {
			a.sayIfDisturbed(job, bar)
			i++
		}
	}
	return err
}

// sayIfDisturbed tells of strangers, which spoil a benchmark that has succeeded.
func (a *app) sayIfDisturbed(job protocol.Job, bar *render.Bar) {
	if job.StrangerCount == 0 {
		return
	}
	bar.Clear()
	for _, notice := range job.Notices {
		a.SayOnce(notice)
	}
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
