package commands

import (
	"bytes"
	"cmp"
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
	var tail int
	command := &cobra.Command{
		Use:               "logs JOB [-f] [--stderr] [--tail N] [--attempt N]",
		Short:             "Print a job's stdout or stderr, byte for byte",
		Long:              "Print a job's stdout or stderr, byte for byte. With --json each part is one line, with its bytes in base64.",
		Args:              oneJob,
		ValidArgsFunction: cli.Completing(jobIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			a.SayIfAnothers(command.Context(), args[0])
			if query.Job, query.Stream = args[0], protocol.Stdout; stderr {
				query.Stream = protocol.Stderr
			}
			if !command.Flags().Changed("tail") {
				tail = everyLine
			} else if tail < 0 {
				return cli.Usage("--tail must not be negative")
			}
			if command.Flags().Changed("attempt") && query.Attempt < 1 {
				return cli.Usage("--attempt counts from 1")
			}
			empty, attempt := true, query.Attempt
			err := a.printLog(query, tail, func(q protocol.LogQuery) (*protocol.LogChunk, error) {
				// It stays with one attempt, even if another begins meanwhile.
				q.Attempt = attempt
				chunk, err := a.Client.Log(command.Context(), q)
				empty, attempt = empty && chunk.Size == 0, cmp.Or(attempt, chunk.Attempt)
				return &chunk, err
			})
			if err == nil && empty && !stderr {
				if other, _ := a.Client.Log(command.Context(), protocol.LogQuery{JobQuery: query.JobQuery, Stream: protocol.Stderr, Attempt: attempt}); other.Size > 0 {
					cli.Say(fmt.Sprintf("its stdout is empty, and its stderr has %d bytes", other.Size), "to see them:  dibs logs --stderr "+render.ShellWord(args[0]))
				}
			}
			return a.orArchived(command.Context(), err, args[0], func(found archived) error {
				return a.printLog(query, tail, func(q protocol.LogQuery) (*protocol.LogChunk, error) {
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
	command.Flags().Var((*cli.Number)(&tail), "tail", "begin `N` lines before the end")
	command.Flags().Var((*cli.Number)(&query.Attempt), "attempt", "print that of attempt `N` (default: the latest)")
	return command
}

const everyLine = -1

type logReader func(protocol.LogQuery) (*protocol.LogChunk, error)

// tailOffset reads a log backwards, until it finds where its last lines begin.
func tailOffset(query protocol.LogQuery, lines int, read logReader) (int64, error) {
	const step = 64 << 10
	query.Follow, query.Offset = false, -step
	for end := int64(-1); ; {
		chunk, err := read(query)
		if err != nil {
			return 0, err
		}
		data := chunk.Data
		switch {
		case lines == 0:
			return chunk.Size, nil
		case end < 0:
			data = bytes.TrimSuffix(data, []byte{'\n'})
		case chunk.Offset >= end:
			return end, nil
		default:
			data = data[:min(int64(len(data)), end-chunk.Offset)]
		}
		for at := bytes.LastIndexByte(data, '\n'); at >= 0; at = bytes.LastIndexByte(data[:at], '\n') {
			if lines--; lines == 0 {
				return chunk.Offset + int64(at) + 1, nil
			}
		}
		end, query.Offset = chunk.Offset, max(0, chunk.Offset-step)
	}
}

// printLog stops at the size that the log had at first, unless it follows. A follower outlasts restarts and outages.
func (a *app) printLog(query protocol.LogQuery, tail int, read logReader) (err error) {
	if tail != everyLine {
		if query.Offset, err = tailOffset(query, tail, read); err != nil {
			return err
		}
	}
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
