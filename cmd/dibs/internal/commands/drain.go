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

func (a *app) drainCommand() *cobra.Command {
	var limit cli.Duration
	command := &cobra.Command{
		Use:   "drain [BOX] [--wait DUR]",
		Short: "Stop new grants on a box, and wait until it is idle",
		Long: `Stop new grants on a box, and wait until it is idle. Nothing is killed, and waiters keep their places.
The box stays drained until dibs resume, through restarts, and also if this command is interrupted.`,
		Args: optionalBox,
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			drain, err := a.Client.Drain(command.Context(), strings.Join(args, ""))
			if err == nil {
				drain, err = a.awaitIdle(command.Context(), drain, limit)
			}
			if err != nil {
				return err
			}
			cli.Say(drain.Box+" is idle, and grants nothing", "to undo that:  dibs resume "+drain.Box)
			return show(a, drain, "")
		}),
	}
	command.Flags().Var(&limit, "wait", "give up after this long, with exit code 75; the box goes on draining (default: no limit)")
	return command
}

func (a *app) awaitIdle(ctx context.Context, drain protocol.Drain, limit cli.Duration) (protocol.Drain, error) {
	began, told := time.Now(), ""
	for len(drain.Holds) > 0 {
		gist, lines := render.Blockers(drain.Holds, time.Now())
		if limit.Given && time.Since(began) >= limit.Duration {
			return drain, protocol.Errorf(protocol.Busy, "%s is draining, and not idle yet", drain.Box).With(lines...).With("it goes on draining; to undo that:  dibs resume " + drain.Box)
		}
		if gist != told {
			cli.Say(drain.Box+" is draining, and waits for:", lines...)
			told = gist
		}
		time.Sleep(100 * time.Millisecond)
		switch now, err := a.Client.DrainStatus(ctx, drain.Box); {
		case protocol.HasCode(err, protocol.Unavailable):
		case err != nil:
			return drain, err
		case !now.Draining:
			return drain, protocol.Errorf(protocol.Failed, "somebody has resumed %s, so it grants its cards again", drain.Box)
		default:
			drain = now
		}
	}
	return drain, nil
}

func (a *app) resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "resume [BOX]",
		Short: "Let a drained box grant its cards again",
		Args:  optionalBox,
		RunE: a.Action(func(command *cobra.Command, args []string) error {
			drain, err := a.Client.Resume(command.Context(), strings.Join(args, ""))
			if err != nil {
				return err
			}
			if drain.Because != nil {
				cli.Say(drain.Box+" still grants nothing: "+drain.Because.Reason, drain.Because.Remedies...)
			} else {
				cli.Say(drain.Box + " grants its cards")
			}
			return show(a, drain, "")
		}),
	}
}
