package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// shown is the JSON form of a job. Its logs are there with --logs, as text.
type shown struct {
	protocol.Job
	Stdout    *string `json:"stdout,omitempty"`
	Stderr    *string `json:"stderr,omitempty"`
	LogsError string  `json:"logs_error,omitempty"`
}

func (a *app) showCommand() *cobra.Command {
	var withLogs bool
	command := &cobra.Command{
		Use:               "show JOB [--logs]",
		Short:             "Describe a job: its state, its result and its checks",
		Args:              oneJob,
		ValidArgsFunction: completing(jobIDs),
		RunE: a.action(func(command *cobra.Command, args []string) error {
			ask := a.client.Job
			if withLogs {
				ask = a.client.JobWithLogs
			}
			reply, err := ask(command.Context(), args[0])
			if err != nil {
				return err
			}
			report, page := shown{Job: reply.Job}, render.Job(reply.Job, time.Now(), style())
			if logs := reply.Logs; logs != nil && logs.Error != nil {
				report.LogsError = logs.Error.Message
				defer say(logs.Error.Message, logs.Error.Remedies...)
			} else if logs != nil {
				report.Stdout, report.Stderr = new(string(logs.Stdout.Data)), new(string(logs.Stderr.Data))
				page += render.LogTail(protocol.Stdout, logs.Stdout) + render.LogTail(protocol.Stderr, logs.Stderr)
			}
			return show(a, report, page)
		}),
	}
	command.Flags().BoolVar(&withLogs, "logs", false, "add the last 64 KiB of each log")
	return command
}
