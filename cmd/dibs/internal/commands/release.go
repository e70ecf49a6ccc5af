package commands

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// optionalHold refuses an empty HOLD: a script's unset variable must not mean the whole lane.
func optionalHold(command *cobra.Command, args []string) error {
	if len(args) == 1 && args[0] == "" {
		return errors.New("the hold's id is empty")
	}
	return cobra.MaximumNArgs(1)(command, args)
}

func (a *app) releaseCommand() *cobra.Command {
	var release protocol.Release
	command := &cobra.Command{
		Use:   "release [HOLD] [--force --reason TEXT]",
		Short: "Give a reservation back, or force a hold off its card",
		Long: `Give back a hold or, with no HOLD, this lane's reservations. The first four digits of an id are enough.

A run whose processes live, a holder that dibs cannot judge, another user's hold and, under lanes.guard,
another lane's need --force. A force kills nothing, and its reason goes into the history.`,
		Args:              optionalHold,
		ValidArgsFunction: cli.Completing(holdIDs),
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			release.Hold, release.Lane = strings.Join(args, ""), a.Config.Lane
			if err := release.Validate(); err != nil {
				return err
			}
			changed, err := a.Client.Release(command.Context(), release)
			if err != nil {
				return err
			}
			if len(changed.Holds) == 0 {
				cli.Say("this lane has no reservation to release")
			}
			for _, h := range changed.Holds {
				cli.Say(releaseNews(h, release.Force, changed.CalledOff))
			}
			if changed.Deferred {
				cli.Say("the store cannot be reached now; the release is on this box's disk, and takes effect as soon as it can")
			}
			return show(a, changed, "")
		}),
	}
	command.Flags().BoolVar(&release.Force, "force", false, "free the card whatever the holder's verdict")
	command.Flags().StringVar(&release.Reason, "reason", "", "`TEXT` that says why it is safe to force")
	cli.AddLaneFlag(command.Flags())
	return command
}

func releaseNews(h protocol.Holder, forced, calledOff bool) string {
	switch cards := strings.Join(h.Cards, ","); {
	case cards == "":
		return fmt.Sprintf("took %s of lane %s out of the queue", h.Hold, h.Lane)
	case calledOff:
		return fmt.Sprintf("called off booking %s of %s", h.Hold, cards)
	case forced:
		return fmt.Sprintf("forced %s of lane %s off %s; it was %s (%s), and nothing was killed", h.Hold, h.Lane, cards, h.Verdict, h.Reason)
	default:
		return fmt.Sprintf("released %s (%s)", cards, h.Hold)
	}
}
