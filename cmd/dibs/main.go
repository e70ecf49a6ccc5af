// Command dibs shares GPUs between people and coding agents.
package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper"
)

func main() {
	a := &app{}
	command, err := a.root().ExecuteContextC(context.Background())
	keeper.Exit(a.finish(command, err))
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "dibs",
		Short: "Share GPUs between people and coding agents",
		Long: `dibs shares GPUs between people and coding agents.

  dibs run -- python train.py

waits for a card, runs the command, and gives the card back.`,
		Version:          release(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.parsed = true },
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print reports and errors as JSON")
	cobra.EnableCommandSorting = false
	root.AddCommand(
		a.runCommand(), a.reserveCommand(), a.extendCommand(), a.releaseCommand(), a.checkCommand(), a.statusCommand(), a.historyCommand(), a.reportCommand(),
		a.submitCommand(), a.jobsCommand(), a.showCommand(), a.logsCommand(), a.waitCommand(), a.cancelCommand(), a.reportCheckCommand(), a.drainCommand(), a.resumeCommand(),
		a.webCommand(), a.mcpCommand(), a.legacyCommand(), a.labCommand(), a.migrateCommand(), a.serviceCommand(), a.serveCommand(), a.stopCommand(), a.doctorCommand(), a.versionCommand(), completionCommand(),
	)
	return root
}
