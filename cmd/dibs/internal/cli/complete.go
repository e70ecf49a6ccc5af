package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/client"
)

// Completing offers what a running coordinator lists. Pressing Tab starts none.
func Completing(list func(context.Context, *client.Client) []cobra.Completion) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		home, err := config.Home()
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
		defer cancel()
		return list(ctx, client.New(client.Options{Home: home, NoAutostart: true})), cobra.ShellCompDirectiveNoFileComp
	}
}

// CardIDs lists the cards, with their states.
func CardIDs(ctx context.Context, c *client.Client) (ids []cobra.Completion) {
	status, _ := c.ShortStatus(ctx, 1)
	for _, card := range status.Cards {
		ids = append(ids, cobra.CompletionWithDesc(card.ID, string(card.State)))
	}
	return ids
}
