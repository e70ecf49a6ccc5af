package commands

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// optionalBox refuses an empty BOX: a script's unset variable must not mean this box.
func optionalBox(command *cobra.Command, args []string) error {
	if len(args) == 1 && strings.TrimSpace(args[0]) == "" {
		return errors.New("the box's name is empty")
	}
	return cobra.MaximumNArgs(1)(command, args)
}

// drainQuery is for drain and resume, once their flags have been read.
func drainQuery(command *cobra.Command, q protocol.DrainQuery, args []string) (protocol.DrainQuery, error) {
	q.Box = strings.Join(args, "")
	if command.Flags().Changed("gpu") && len(q.Cards) == 0 {
		return q, cli.Usage("--gpu names no card")
	}
	return q, q.Validate()
}

// subjectOf returns what a reply is about, and the command that resumes that.
func subjectOf(drain protocol.Drain) (subject, resume string) {
	if cards := strings.Join(drain.Cards, ","); cards != "" {
		return cards, "dibs resume --gpu " + cards
	}
	return drain.Box, "dibs resume " + drain.Box
}

func (a *app) drainCommand() *cobra.Command {
	var limit cli.Duration
	var flagged protocol.DrainQuery
	command := &cobra.Command{
		Use:   "drain [BOX] [--gpu IDs] [--reason TEXT] [--wait DUR]",
		Short: "Stop new grants on a box or a card, and wait until it is idle",
		Long: `Stop new grants on a box or a card, and wait until it is idle. Nothing is killed, and waiters keep their places.
It stays drained until dibs resume, through restarts, and also if this command is interrupted.`,
		Args: optionalBox,
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			q, err := drainQuery(command, flagged, args)
			if err != nil {
				return err
			}
			drain, err := a.Client.DrainCards(command.Context(), q)
			if err == nil {
				drain, err = a.awaitIdle(command.Context(), drain, limit)
			}
			if err != nil {
				return err
			}
			subject, resume := subjectOf(drain)
			if len(drain.Cards) > 0 {
				cli.Say(subject+" is idle, and is granted to nobody", "to undo that:  "+resume)
			} else {
				cli.Say(subject+" is idle, and grants nothing", "to undo that:  "+resume)
			}
			return show(a, drain, "")
		}),
	}
	command.Flags().Var((*cli.Cards)(&flagged.Cards), "gpu", "drain only the cards with these `IDs`")
	_ = command.RegisterFlagCompletionFunc("gpu", cli.Completing(cli.CardIDs)) // the flag exists
	command.Flags().StringVar(&flagged.Reason, "reason", "", "`TEXT` that tells others why")
	command.Flags().Var(&limit, "wait", "give up after this long, with exit code 75; it goes on draining (default: no limit)")
	return command
}

func (a *app) awaitIdle(ctx context.Context, drain protocol.Drain, limit cli.Duration) (protocol.Drain, error) {
	began, told := time.Now(), ""
	subject, resume := subjectOf(drain)
	for len(drain.Holds) > 0 {
		gist, lines := render.Blockers(drain.Holds, time.Now())
		if limit.Given && time.Since(began) >= limit.Duration {
			return drain, protocol.Errorf(protocol.Busy, "%s is draining, and not idle yet", subject).With(lines...).With("it goes on draining; to undo that:  " + resume)
		}
		if gist != told {
			cli.Say(subject+" is draining, and waits for:", lines...)
			told = gist
		}
		time.Sleep(100 * time.Millisecond)
		switch now, err := a.Client.DrainCardsStatus(ctx, protocol.DrainQuery{BoxQuery: protocol.BoxQuery{Box: drain.Box}, Cards: drain.Cards}); {
		case protocol.HasCode(err, protocol.Unavailable):
		case err != nil:
			return drain, err
		case !now.Draining:
			return drain, protocol.Errorf(protocol.Failed, "somebody has resumed %s, so new work can start there", subject)
		default:
			drain = now
		}
	}
	return drain, nil
}

func (a *app) resumeCommand() *cobra.Command {
	var flagged protocol.DrainQuery
	command := &cobra.Command{
		Use:   "resume [BOX] [--gpu IDs]",
		Short: "Let a drained box or card be granted again",
		Args:  optionalBox,
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			q, err := drainQuery(command, flagged, args)
			if err != nil {
				return err
			}
			drain, err := a.Client.ResumeCards(command.Context(), q)
			if err != nil {
				return err
			}
			switch out := strings.Join(drain.DrainedCards, ","); {
			case drain.Because != nil:
				cli.Say(drain.Box+" still grants nothing: "+drain.Because.Reason, drain.Because.Remedies...)
			case out != "":
				cli.Say(drain.Box+" grants its cards, but for "+out, "once that is fit for work:  dibs resume --gpu "+out)
			default:
				cli.Say(drain.Box + " grants its cards")
			}
			return show(a, drain, "")
		}),
	}
	command.Flags().Var((*cli.Cards)(&flagged.Cards), "gpu", "resume the cards with these `IDs`, which were drained singly")
	_ = command.RegisterFlagCompletionFunc("gpu", cli.Completing(cli.CardIDs)) // the flag exists
	command.Flags().StringVar(&flagged.Reason, "reason", "", "`TEXT` for the coordinator's log")
	return command
}
