// Command dibs shares GPUs between people and coding agents.
package main

import (
	"github.com/spf13/cobra"
)

func main() {
	a := &app{}
	a.Execute(a.root())
}

func (a *app) root() *cobra.Command {
	root := a.Root()
	root.Version = release()
	cobra.EnableCommandSorting = false
	root.AddCommand(
		a.reserveCommand(), a.extendCommand(), a.releaseCommand(), a.checkCommand(), a.statusCommand(), a.historyCommand(), a.reportCommand(),
		a.submitCommand(), a.jobsCommand(), a.showCommand(), a.logsCommand(), a.waitCommand(), a.cancelCommand(), a.reportCheckCommand(), a.drainCommand(), a.resumeCommand(),
		a.webCommand(), a.mcpCommand(), a.legacyCommand(), a.labCommand(), a.migrateCommand(), a.serviceCommand(), a.serveCommand(), a.stopCommand(), a.doctorCommand(), a.versionCommand(), completionCommand(),
	)
	return root
}
