package commands

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the config, the coordinator, its store and the cards",
		Long:  "Check the config, the coordinator, its store and the cards. A problem makes it fail, and a warning does not.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			diagnosis, code := a.diagnose(command)
			diagnosis.Stamp()
			if err := show(a, diagnosis, render.Diagnosis(diagnosis, style())); err != nil {
				return err
			}
			return cli.ExitError{Code: code}
		},
	}
}

func (a *app) diagnose(command *cobra.Command) (diagnosis protocol.Diagnosis, code int) {
	failed := func(subject string, err error) (protocol.Diagnosis, int) {
		failure := protocol.AsError(err, protocol.Failed)
		remedies := slices.DeleteFunc(failure.Remedies, func(remedy string) bool { return strings.HasSuffix(remedy, "dibs doctor") })
		diagnosis.Findings = append(diagnosis.Findings, protocol.Finding{Subject: subject, Level: protocol.Problem, Detail: failure.Message, Remedies: remedies})
		return diagnosis, cli.ExitCodeOf(failure.Code)
	}
	if err := a.SetUp(command); err != nil {
		return failed("config", err)
	}
	diagnosis.Findings = []protocol.Finding{{Subject: "config", Level: protocol.Fine, Detail: cmp.Or(strings.Join(a.Config.Files, ", then "), "no config file")}}
	for _, name := range config.UnknownVariables() {
		diagnosis.Findings = append(diagnosis.Findings, protocol.Finding{Subject: "config", Level: protocol.Warning, Detail: name + " is set, but is no setting of dibs"})
	}
	theirs, err := a.Client.Doctor(command.Context(), protocol.Doctor{Settings: a.Config.CoordinatorSettings})
	if err != nil {
		return failed("coordinator", err)
	}
	diagnosis.Findings, diagnosis.Goroutines = append(diagnosis.Findings, theirs.Findings...), theirs.Goroutines
	probe, err := a.Client.Probe(command.Context())
	if err != nil {
		return failed("coordinator", err)
	}
	if lacking := protocol.Supported().Without(probe.Features); lacking != "" {
		diagnosis.Findings = append(diagnosis.Findings, protocol.Finding{
			Subject: "upgrade", Level: protocol.Warning, Detail: fmt.Sprintf("the coordinator is older than this command, and lacks: %s", lacking),
			Remedies: []string{"to restart it (running jobs carry on):  dibs stop && dibs serve --detach"},
		})
	}
	diagnosis.Findings = append(diagnosis.Findings, a.guardFinding())
	if slices.ContainsFunc(diagnosis.Findings, func(f protocol.Finding) bool { return f.Level == protocol.Problem }) {
		code = cli.ExitFailed
	}
	return diagnosis, code
}

func (a *app) guardFinding() protocol.Finding {
	if a.Config.Agents.Guard {
		return protocol.Finding{Subject: "lanes", Level: protocol.Fine, Detail: "lanes.guard is on, so a lane acts only on its own work"}
	}
	return protocol.Finding{
		Subject: "lanes", Level: protocol.Fine, Detail: "lanes.guard is off, so any of your lanes can end the work of another",
		Remedies: []string{"if coding agents work as your user, set lanes.guard: true in the config, or set each up:  dibs agent install NAME"},
	}
}
