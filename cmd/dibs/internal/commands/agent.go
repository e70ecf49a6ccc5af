package commands

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/hook"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/install"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// agentSetUp is the JSON form of the answer of agent install and uninstall.
type agentSetUp struct {
	protocol.Envelope
	Agent hook.Harness `json:"agent"`
	install.Result
	Guard bool `json:"guard"`
}

func harnessNames() (names []string) {
	for _, harness := range hook.Harnesses {
		names = append(names, string(harness))
	}
	return names
}

func harnessIn(args []string) (hook.Harness, error) {
	if len(args) != 1 || !slices.Contains(harnessNames(), args[0]) {
		return "", cli.Usage("name one agent: %s", strings.Join(harnessNames(), ", "))
	}
	return hook.Harness(args[0]), nil
}

func (a *app) agentCommand() *cobra.Command {
	names := strings.Join(harnessNames(), "|")
	add := a.agentSetUpCommand(install.Install, &cobra.Command{
		Use:   "install " + names + " [--project DIR]",
		Short: "Give a project's agent the MCP server, the hook and its instructions",
		Long: `Give a project's agent the MCP server, the hook and its instructions, and turn lanes.guard on.
The rest of each file stays as it is. It is safe to repeat.`,
		Example: "  dibs agent install claude-code",
	})
	remove := a.agentSetUpCommand(install.Uninstall, &cobra.Command{
		Use:   "uninstall " + names + " [--project DIR]",
		Short: "Take back what install did",
	})
	answer := &cobra.Command{
		Use:   "hook " + names,
		Short: "Refuse a GPU command that is outside a hold; the agent starts this",
		Long: `Read a shell command in the agent's JSON on stdin. Refuse it if it would use a GPU outside a hold, and give the corrected one.
It never approves a command, and passes what it cannot read.`,
		ValidArgs: harnessNames(),
		RunE:      answerHook,
	}
	command := &cobra.Command{
		Use:   "agent",
		Short: "Set a coding agent up to use dibs",
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(add, remove, answer)
	return command
}

func answerHook(_ *cobra.Command, args []string) error {
	harness, err := harnessIn(args)
	if err != nil {
		// The exit code for usage is 2, with which a harness would refuse every command.
		return cli.ExitError{Code: cli.ExitFailed, Cause: err}
	}
	reply, err := hook.Answer(harness, os.Stdin)
	if err != nil {
		cli.Say("the command was not checked: " + err.Error())
	}
	_, err = fmt.Println(reply)
	return err
}

func (a *app) agentSetUpCommand(work func(install.Request) (install.Result, error), command *cobra.Command) *cobra.Command {
	var request install.Request
	command.ValidArgs = harnessNames()
	command.Flags().StringVar(&request.Project, "project", ".", "the project's `DIR`")
	installing := command.Name() == "install"
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if request.Harness, err = harnessIn(args); err != nil {
			return err
		}
		// A mistake in the config must not keep the hook from being removed.
		if err := a.SetUp(command); err != nil && installing {
			return err
		}
		home, err := config.Home()
		if err != nil {
			return err
		}
		if request.Record, err = config.InstallsFile(home); err != nil {
			return err
		}
		if request.Launch, err = install.OwnLaunch(home); err != nil {
			return err
		}
		result, err := work(request)
		if err != nil {
			return protocol.Errorf(protocol.Failed, "%w", err).With("nothing was changed; put that right, and try again")
		}
		return a.showAgentSetUp(agentSetUp{Agent: request.Harness, Result: result}, installing)
	}
	return command
}

func (a *app) showAgentSetUp(report agentSetUp, installed bool) error {
	now, err := config.Load(nil)
	if err != nil {
		report.Notices = append(report.Notices, err.Error())
	}
	report.Guard = now.Agents.Guard
	report.Stamp()

	var lines []string
	for _, change := range report.Changes {
		lines = append(lines, fmt.Sprintf("%s %s (%s)", change.Action, change.File, strings.Join(change.Parts, ", ")))
	}
	if len(lines) == 0 {
		lines = append(lines, "there was nothing to change in "+report.Project)
	}
	switch {
	case installed && report.Guard:
		lines = append(lines, "lanes.guard is on, so a lane cannot act on another's work")
	case installed:
		report.Notices = append(report.Notices, "your settings turn lanes.guard off, so one agent can still end another's work")
	case a.Config.Agents.Guard && !report.Guard:
		lines = append(lines, "lanes.guard is off again")
	}
	if err := show(a, report, strings.Join(lines, "\n")+"\n"); err != nil {
		return err
	}
	for _, notice := range report.Notices {
		cli.Say(notice)
	}
	return nil
}
