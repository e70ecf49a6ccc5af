package commands

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const selectingUsage = "JOB... | [--lane NAME] [--state STATE,...] [--user NAME] | --all"

// selecting holds the flags by which wait, cancel, retry and update choose their jobs.
type selecting struct {
	protocol.Selection
	states []string
}

func (s *selecting) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&s.Lane, "lane", "", "choose your jobs in the lane with this `NAME`")
	flags.StringSliceVar(&s.states, "state", nil, "choose your jobs in these `STATES`, such as queued or failed,lost")
	flags.StringVar(&s.User, "user", "", "choose those of the user with this `NAME` instead, as an administrator")
	flags.BoolVar(&s.All, "all", false, "choose all your jobs")
	command.ValidArgsFunction = cli.Completing(jobIDs)
	command.Args = func(_ *cobra.Command, args []string) error {
		// A script's unset variable must not widen the choice.
		for _, name := range []string{"lane", "user"} {
			if flags.Changed(name) && strings.TrimSpace(flags.Lookup(name).Value.String()) == "" {
				return fmt.Errorf("--%s is empty", name)
			}
		}
		if flags.Changed("state") && len(s.states) == 0 {
			return errors.New("--state is empty")
		}
		s.Jobs, s.States = args, statesOf(s.states)
		chosen := s.Selection
		// That depends on the config, so onJobs looks at it.
		if len(args) > 0 {
			chosen.Lane = ""
		}
		if command.Name() == "cancel" {
			chosen = chosen.ForCancel()
		}
		return chosen.Validate()
	}
}

// onJobs is Action for a command that chooses jobs. It expands lists of tasks first, but a job's own key may look like one.
func (a *app) onJobs(s *selecting, act func(*cobra.Command) error) func(*cobra.Command, []string) error {
	return a.Action(func(command *cobra.Command, names []string) error {
		// Beside the names of jobs, --lane only says which lane the guard takes the caller for.
		if len(names) > 0 && s.Lane != "" {
			if !a.Config.Agents.Guard {
				return cli.Usage("name jobs or give a filter, not both")
			}
			s.Lane = ""
		}
		s.Jobs = nil
		for _, name := range names {
			tasks, err := cli.ParseTasks(name)
			if tasks == nil && err == nil || a.submittedBefore(command.Context(), name) {
				tasks = []string{name}
			} else if err != nil {
				return err
			}
			s.Jobs = append(s.Jobs, tasks...)
		}
		return act(command)
	})
}

func statesOf(names []string) (states []lease.JobState) {
	for _, name := range names {
		states = append(states, lease.JobState(strings.ToLower(strings.TrimSpace(name))))
	}
	return states
}

// naming lists a few jobs, and counts the rest.
func naming(ids []lease.HoldID) string {
	const mostNamed = 8
	names := strings.Trim(fmt.Sprint(ids[:min(len(ids), mostNamed)]), "[]")
	switch {
	case len(ids) == 1:
		return "job " + names
	case len(ids) > mostNamed:
		names += " ..."
	}
	return fmt.Sprintf("%d jobs: %s", len(ids), names)
}

// conclude says what was done, and fails if any job was refused. done and verb are the command's name as a participle and as it is.
func (a *app) conclude(acted protocol.Acted, done, verb string) error {
	const mostRefusals = 10
	switch {
	case len(acted.Changed) > 0:
		cli.Say(done + " " + naming(acted.Changed))
	case len(acted.Refusals) == 0:
		cli.Say("there is nothing to " + verb)
	}
	if len(acted.Revived) > 0 {
		cli.Say("queued again, after being cancelled for that, " + naming(acted.Revived))
	}
	for _, notice := range acted.Notices {
		cli.Say(notice)
	}
	for _, refusal := range acted.Refusals[:min(len(acted.Refusals), mostRefusals)] {
		cli.Say(refusal.Message, refusal.Remedies...)
	}
	if more := len(acted.Refusals) - mostRefusals; more > 0 {
		cli.Say(fmt.Sprintf("and %d more could not be %s; --json lists them", more, done))
	}
	acted.Changed = append([]lease.HoldID{}, acted.Changed...)
	if err := show(a, acted, ""); err != nil || len(acted.Refusals) == 0 {
		return err
	}
	return cli.ExitError{Code: cli.ExitCodeOf(acted.Refusals[0].Code)}
}
