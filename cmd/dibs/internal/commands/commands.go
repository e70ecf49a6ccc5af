// Package commands has every command of dibs but run, which is in cli.
//
// It is not package main, so that a test binary can be the real dibs too.
package commands

import (
	"github.com/spf13/cobra"
)

// Main carries out the command line, and ends the process. version is empty unless the build is a release.
func Main(version string) {
	a := &app{version: version}
	a.Execute(a.root())
}

// Root returns the command dibs with all its subcommands, for those who describe or examine them.
func Root(version string) *cobra.Command {
	a := &app{version: version}
	return a.root()
}

func (a *app) root() *cobra.Command {
	root := a.Root()
	root.Version = a.release()
	cobra.EnableCommandSorting = false
	root.AddCommand(
		a.reserveCommand(), a.bookingsCommand(), a.extendCommand(), a.releaseCommand(), a.checkCommand(), a.statusCommand(), a.historyCommand(), a.reportCommand(),
		a.submitCommand(), a.jobsCommand(), a.showCommand(), a.logsCommand(), a.waitCommand(), a.cancelCommand(), a.retryCommand(), a.updateCommand(),
		a.reportCheckCommand(), a.drainCommand(), a.resumeCommand(),
		a.webCommand(), a.agentCommand(), a.mcpCommand(), a.gateCommand(),
		a.legacyCommand(), a.labCommand(), a.migrateCommand(), a.serviceCommand(), a.serveCommand(), a.stopCommand(), a.doctorCommand(), a.versionCommand(), completionCommand(),
	)
	return root
}
