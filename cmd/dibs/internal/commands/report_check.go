package commands

import (
	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) reportCheckCommand() *cobra.Command {
	var check lease.Check
	command := &cobra.Command{
		Use:   "report-check --name NAME --status pass|fail|not_run|error [--command TEXT] [--detail TEXT]",
		Short: "From inside a job or a run, record how one of its checks went",
		Long:  "From inside a job or a run, record how one of its checks went. It is the job's own claim: dibs confirms nothing, and the job's state still goes by its exit code.",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			changed, err := a.Client.ReportCheck(command.Context(), check)
			if err != nil {
				return err
			}
			return show(a, changed, "")
		}),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&check.Name, "name", "", "the check's `NAME`")
	flags.StringVar((*string)(&check.Status), "status", "", "its `STATUS`: pass, fail, not_run or error")
	flags.StringVar(&check.Command, "command", "", "the command that it ran, as `TEXT`")
	flags.StringVar(&check.Detail, "detail", "", "`TEXT` about what it found")
	return command
}
