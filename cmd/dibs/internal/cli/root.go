// Package cli has dibs run, and what the other commands share with it.
//
// It imports neither etcd nor the MCP server, whose initialisers are half of the program's start. A run does not wait for them.
package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper/early"
)

// Root returns the command dibs, with run as its only subcommand.
func (a *App) Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "dibs",
		Short: "Share GPUs between people and coding agents",
		Long: `dibs shares GPUs between people and coding agents.

  dibs run -- python train.py

waits for a card, runs the command, and gives the card back.`,
		SilenceErrors: true,
		SilenceUsage:  true,
		// Cobra would look for flags that exclude each other only after this.
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			err := command.ValidateFlagGroups()
			a.parsed = err == nil
			return err
		},
	}
	root.PersistentFlags().BoolVar(&a.JSON, "json", false, "print reports and errors as JSON")
	root.SetFlagErrorFunc(explainFlag)
	root.AddCommand(a.runCommand())
	return root
}

// Execute carries out the command line, and ends the process.
func (a *App) Execute(root *cobra.Command) {
	command, err := root.ExecuteContextC(context.Background())
	early.Dismiss()
	keeper.Exit(a.Finish(command, err))
}
