package commands

import "github.com/spf13/cobra"

func (a *app) retryCommand() *cobra.Command {
	var jobs selecting
	command := &cobra.Command{
		Use:   "retry " + selectingUsage,
		Short: "Run again the jobs and tasks that did not succeed",
		Long: `Run again the jobs and tasks that did not succeed, with the environment that they were submitted with.
Jobs that were cancelled because they waited for those are queued again too.`,
		RunE: a.onJobs(&jobs, func(command *cobra.Command) error {
			acted, err := a.Client.Retry(command.Context(), jobs.Selection)
			if err != nil {
				return err
			}
			return a.conclude(acted, "retried", "retry")
		}),
	}
	jobs.addTo(command)
	a.AddForceFlags(command)
	return command
}
