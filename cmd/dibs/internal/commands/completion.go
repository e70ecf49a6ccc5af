package commands

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion SHELL",
		Short:     "Print the completion script for bash, zsh, fish or powershell",
		Example:   "  source <(dibs completion bash)",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			switch root := command.Root(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(os.Stdout, true)
			case "zsh":
				return root.GenZshCompletion(os.Stdout)
			case "fish":
				return root.GenFishCompletion(os.Stdout, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(os.Stdout)
			default:
				return cli.Usage("there is no completion for %q: choose bash, zsh, fish or powershell", args[0])
			}
		},
	}
}

func holdIDs(ctx context.Context, c *client.Client) (holds []cobra.Completion) {
	status, _ := c.ShortStatus(ctx, 1)
	for _, card := range status.Cards {
		for _, h := range card.Holders {
			holds = append(holds, cobra.CompletionWithDesc(string(h.Hold), render.Text(h.Lane+" on "+card.ID)))
		}
	}
	return holds
}

func jobIDs(ctx context.Context, c *client.Client) (ids []cobra.Completion) {
	jobs, _ := c.Jobs(ctx, protocol.JobsQuery{Limit: 200})
	for _, job := range jobs.Jobs {
		ids = append(ids, cobra.CompletionWithDesc(string(job.ID), render.Text(job.Program+", "+string(job.State))))
	}
	return ids
}
