package commands

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) extendCommand() *cobra.Command {
	var period cli.Duration
	command := &cobra.Command{
		Use:               "extend [HOLD] --for DUR",
		Short:             "Move a reservation's deadline later",
		Long:              "Add time to a reservation or, with no HOLD, to each of this lane's. An overdue one is extended from now.",
		Args:              optionalHold,
		ValidArgsFunction: cli.Completing(holdIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			if period.Duration == 0 {
				return cli.Usage("give the time to add, such as --for 1h")
			}
			changed, err := a.Client.Extend(command.Context(), protocol.Extend{Hold: strings.Join(args, ""), Lane: a.Config.Lane, For: period.Duration})
			if err != nil {
				return err
			}
			for _, h := range changed.Holds {
				cli.Say(fmt.Sprintf("reserved %s until %s (%s)", strings.Join(h.Cards, ","), h.Deadline.Local().Format(time.DateTime), h.Hold))
			}
			return show(a, changed, "")
		}),
	}
	command.Flags().Var(&period, "for", "the time to add")
	cli.AddLaneFlag(command.Flags())
	a.AddForceFlags(command)
	return command
}
