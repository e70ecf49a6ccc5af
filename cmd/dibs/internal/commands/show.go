package commands

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/migrate"
)

// shownLogs are in the JSON form with --logs, as text.
type shownLogs struct {
	Stdout    *string `json:"stdout,omitempty"`
	Stderr    *string `json:"stderr,omitempty"`
	LogsError string  `json:"logs_error,omitempty"`
}

type shownJob struct {
	protocol.Job
	shownLogs
}

type shownTask struct {
	Kind string `json:"kind"`
	migrate.Task
	shownLogs
}

func (a *app) showCommand() *cobra.Command {
	var withLogs bool
	command := &cobra.Command{
		Use:               "show JOB [--logs]",
		Short:             "Describe a job: its state, its result and its checks",
		Args:              oneJob,
		ValidArgsFunction: cli.Completing(jobIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			a.SayIfAnothers(command.Context(), args[0])
			ask := a.Client.Job
			if withLogs {
				ask = a.Client.JobWithLogs
			}
			reply, err := ask(command.Context(), args[0])
			if err != nil {
				return a.orArchived(command.Context(), err, args[0], func(found archived) error { return a.showArchived(found, withLogs) })
			}
			return a.showJob(reply.Job, reply.Logs)
		}),
	}
	command.Flags().BoolVar(&withLogs, "logs", false, "add the last 64 KiB of each log")
	return command
}

func (a *app) showJob(job protocol.Job, logs *protocol.Logs) error {
	report, page := describeLogs(logs)
	return show(a, shownJob{job, report}, render.Job(job, time.Now(), style())+page)
}

func (a *app) showArchived(found archived, withLogs bool) (err error) {
	var logs *protocol.Logs
	if withLogs {
		if logs, err = protocol.Tails("", func(q protocol.LogQuery) (*protocol.LogChunk, error) { return found.log(q.Stream, q.Offset) }); err != nil {
			return err
		}
	}
	if found.task == nil {
		return a.showJob(*found.job, logs)
	}
	report, page := describeLogs(logs)
	return show(a, shownTask{"task", *found.task, report}, render.Task(*found.task, style())+page)
}

func describeLogs(logs *protocol.Logs) (report shownLogs, page string) {
	switch {
	case logs == nil:
		return report, ""
	case logs.Error != nil:
		cli.Say(logs.Error.Message, logs.Error.Remedies...)
		return shownLogs{LogsError: logs.Error.Message}, ""
	default:
		return shownLogs{Stdout: new(string(logs.Stdout.Data)), Stderr: new(string(logs.Stderr.Data))},
			render.LogTail(protocol.Stdout, logs.Stdout) + render.LogTail(protocol.Stderr, logs.Stderr)
	}
}
