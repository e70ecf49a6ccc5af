package commands

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) checkCommand() *cobra.Command {
	var check protocol.Check
	var kind cli.Kind
	command := &cobra.Command{
		Use:   "check [flags]",
		Short: "Say whether a card could be used now, and take nothing",
		Long: `Say whether a card could be used now, and take nothing.

The exit code is 0 if it is free or this lane's, 75 if it is taken, and 69 if dibs cannot decide.`,
		Args: cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("gpu") && check.Card == "" {
				return cli.Usage("--gpu names no card")
			}
			if command.Flags().Changed("box") && check.Box == "" {
				return cli.Usage("--box names no box")
			}
			want, err := kind.Chosen(command.Flags())
			check.Lane, check.Count, check.Cardless, check.Demands = a.Config.Lane, want.Count, want.Cardless, want.Demands
			if err := cmp.Or(err, check.Validate()); err != nil {
				return err
			}
			checked, err := a.Client.Check(command.Context(), check)
			if err != nil {
				return err
			}
			usable := checked.Answer == protocol.Free || checked.Answer == protocol.Yours
			page := ""
			for i, card := range checked.Cards {
				sentence := card.ID + " is " + card.Reason
				if checked.Answer == protocol.Yours {
					sentence = card.ID + " is yours: " + card.Reason
				}
				if room := card.MemoryRoomMiB; check.Memory > 0 && room != nil && !usable && *room < check.Memory {
					sentence += ", and has room for only " + room.String()
				} else if check.Memory > 0 && room != nil {
					sentence += ", and has room for " + room.String()
				}
				switch {
				case usable:
					page += render.Text(sentence) + "\n"
				case i < len(checked.Cards)-1:
					cli.Say(sentence, card.Remedies...)
				default:
					cli.Say(sentence, append(card.Remedies, "wait for it:  dibs run --wait 2h "+boxFlag(check, card)+kindFlags(command.Flags())+"-- ...")...)
				}
			}
			if checked.Reason != "" {
				cli.Say(checked.Reason)
			} else if len(checked.Cards) == 0 && !usable {
				cli.Say("the first probe of the cards has not answered yet", "to see what is wrong:  dibs doctor")
			}
			switch err := show(a, checked, page); {
			case err != nil || usable:
				return err
			case checked.Answer == protocol.Taken:
				return cli.ExitError{Code: cli.ExitNotNow}
			default:
				return cli.ExitError{Code: cli.ExitCannotDecide}
			}
		}),
	}
	command.Flags().StringVar(&check.Card, "gpu", "", "ask about the card with this `ID` (default: any card)")
	command.Flags().StringVar(&check.Box, "box", "", "ask about the cards of the box with this `NAME` (default: this box)")
	command.Flags().Var((*cli.Memory)(&check.Memory), "mem", "ask about a share of this size")
	kind.AddFlags(command.Flags())
	cli.AddLaneFlag(command.Flags())
	return command
}

// boxFlag keeps a remedy on the box that was asked about.
func boxFlag(check protocol.Check, card protocol.Card) string {
	if check.Box == "" && !strings.Contains(check.Card, "/") {
		return ""
	}
	return "--box " + card.Box + " "
}

// kindFlags keeps a remedy to the cards that were asked about.
func kindFlags(flags *pflag.FlagSet) (line string) {
	for _, name := range []string{"gpus", "model", "min-mem", "linked", "cpus", "ram"} {
		if flags.Changed(name) {
			line += "--" + name + "=" + render.ShellWord(flags.Lookup(name).Value.String()) + " "
		}
	}
	return line
}
