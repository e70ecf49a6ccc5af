package commands

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) logsCommand() *cobra.Command {
	var query protocol.LogQuery
	var stderr bool
	command := &cobra.Command{
		Use:               "logs JOB [-f] [--stderr]",
		Short:             "Print a job's stdout or stderr, byte for byte",
		Long:              "Print a job's stdout or stderr, byte for byte. With --json each part is one line, with its bytes in base64.",
		Args:              oneJob,
		ValidArgsFunction: cli.Completing(jobIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			if query.Job, query.Stream = args[0], protocol.Stdout; stderr {
				query.Stream = protocol.Stderr
			}
			empty := true
			err := a.printLog(query, func(q protocol.LogQuery) (*protocol.LogChunk, error) {
				chunk, err := a.Client.Log(command.Context(), q)
				empty = empty && chunk.Size == 0
				return &chunk, err
			})
			if err == nil && empty && !stderr {
				if other, _ := a.Client.Log(command.Context(), protocol.LogQuery{JobQuery: query.JobQuery, Stream: protocol.Stderr}); other.Size > 0 {
					cli.Say(fmt.Sprintf("its stdout is empty, and its stderr has %d bytes", other.Size), "to see them:  dibs logs --stderr "+render.ShellWord(args[0]))
				}
			}
			return a.orArchived(command.Context(), err, args[0], func(found archived) error {
				return a.printLog(query, func(q protocol.LogQuery) (*protocol.LogChunk, error) {
					chunk, err := found.log(q.Stream, q.Offset)
					if err == nil && q.Follow && len(chunk.Data) == 0 && !chunk.Finished {
						time.Sleep(100 * time.Millisecond)
					}
					return chunk, err
				})
			})
		}),
	}
	command.Flags().BoolVarP(&query.Follow, "follow", "f", false, "go on until the job has finished")
	command.Flags().BoolVar(&stderr, "stderr", false, "print its stderr instead")
	return command
}

// printLog stops at the size that the log had at first, unless it follows. A follower outlasts restarts and outages.
func (a *app) printLog(query protocol.LogQuery, read func(protocol.LogQuery) (*protocol.LogChunk, error)) error {
	end := int64(-1)
	for told := false; ; {
		chunk, err := read(query)
		if query.Follow && end >= 0 && protocol.HasCode(err, protocol.Unavailable) {
			if !told {
				cli.Say(err.Error() + "; still following")
			}
			told = true
			time.Sleep(250 * time.Millisecond)
			continue
		} else if err != nil {
			return err
		}
		if told = false; chunk.Offset > query.Offset {
			cli.Say(fmt.Sprintf("%d bytes are left out here, because only the end of a log is kept (jobs.log_limit)", chunk.Offset-query.Offset))
		}
		if chunk.Unstarted && (chunk.Finished || !query.Follow) {
			cli.Say("the job has not started, so it has no logs")
		}
		if len(chunk.Data) > 0 || end < 0 {
			if err := show(a, chunk, string(chunk.Data)); err != nil {
				return err
			}
		}
		if end < 0 || query.Follow || chunk.Size < end {
			end = chunk.Size
		}
		if query.Offset = chunk.Offset + int64(len(chunk.Data)); query.Offset >= end && (chunk.Finished || !query.Follow) {
			return nil
		}
	}
}
