package commands

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/agent"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func (a *app) mcpCommand() *cobra.Command {
	var brief bool
	command := &cobra.Command{
		Use:   "mcp [--brief] [--lane NAME]",
		Short: "Serve a coding agent over the Model Context Protocol, on stdio",
		Long: `Serve a coding agent over the Model Context Protocol, on stdio. The agent starts this command.

Its reservations end when the agent and the work that it started on them have. Its jobs carry on.`,
		Example: "  dibs agent install claude-code\n  claude mcp add dibs -- dibs mcp --brief",
		Args:    cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			holder.RestoreFileLimit()
			ctx, cancel := context.WithCancel(command.Context())
			defer cancel()
			// Stdin stays open if one of the agent's children has inherited its end of the pipe.
			if parent, err := holder.Identify(lease.PID(os.Getppid())); err == nil {
				go func() {
					if holder.AwaitExit(ctx, parent) {
						cancel()
					}
				}()
			}
			return agent.Serve(ctx, agent.Options{
				Client: a.Client, Release: a.release(), Lane: a.Config.Lane, Within: cli.EnclosingHold(), Submit: a.queue, Environment: a.Environment,
				Guard: a.Config.Agents.Guard, Brief: brief,
			})
		}),
	}
	command.Flags().BoolVar(&brief, "brief", false, "give short summaries, and the whole of a result only when the agent asks for it")
	cli.AddLaneFlag(command.Flags())
	command.Flags().Lookup("lane").Usage = "the `NAME` of the agent's line of work (default: DIBS_LANE, else its own name and a number)"
	return command
}
