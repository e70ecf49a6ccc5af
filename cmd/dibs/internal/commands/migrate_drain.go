package commands

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/migrate"
)

func (a *app) migrateDrainCommand() *cobra.Command {
	var options migrate.Options
	var limit cli.Duration
	command := &cobra.Command{
		Use:   "drain [--store DIR] [--wait DUR] [--helper PATH]",
		Short: "Wait until the old helper has finished its jobs, and then promote the host",
		Long: `Wait until the old helper has finished its jobs, and then promote the host. No job, index, task or log file is changed.
From now until the promotion, or dibs migrate rollback, this box grants no card. It is safe to interrupt, and to run again.`,
		Args: cobra.NoArgs,
	}
	command.RunE = a.storeAction(func(ctx context.Context, s *migrate.Store) error {
		if command.Flags().Changed("helper") && options.Helper == "" {
			return cli.Usage("--helper names no program")
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		options.Answer, options.By = []string{self, "migrate", "answer", s.Path}, strconv.Itoa(os.Geteuid())
		if account, err := holder.AccountOf(holder.Self(), time.Second); err == nil {
			options.By = account.Name
		}
		options.Progress = func(step migrate.Step) { cli.Say(string(step)) }
		return a.migrate(ctx, s, options, limit)
	})
	command.Flags().Var(&limit, "wait", "give up after this long, with exit code 75 (default: for as long as waiting can help)")
	command.Flags().StringVar(&options.Helper, "helper", "", "the `PATH` of the old helper, which is set aside and retired")
	addAcceptFlags(command, &options.Accept)
	return command
}

func (a *app) migrate(ctx context.Context, s *migrate.Store, options migrate.Options, limit cli.Duration) error {
	began := time.Now()
	pending, err := s.Pending(options)
	if err != nil {
		return err
	}
	plan, err := s.Plan(ctx, options.Accept)
	if err != nil {
		return err
	}
	stores, err := a.Client.HostStores(ctx)
	if err != nil {
		return err
	}
	// A promoted store may be draining again, for its helper to be retired. That ends no sooner for leaving out --helper.
	if pending || stores.Standing(s.Path) == protocol.StoreDraining {
		if err := checkPromotable(plan); err != nil {
			return err
		}
		if _, err := a.Client.SetHostStore(ctx, s.Path, protocol.StoreDraining); err != nil {
			return err
		}
		if plan, err = a.awaitPromotion(ctx, s, options, plan, func(hopeless time.Duration) bool {
			// Without a limit, it gives up on what only a person can clear, once that has stood for a moment.
			return limit.Given && time.Since(began) >= limit.Duration || !limit.Given && hopeless > 5*time.Second
		}); err != nil {
			return err
		}
	}
	if _, err := a.Client.SetHostStore(ctx, s.Path, protocol.StoreReadable); err != nil {
		failure := protocol.AsError(err, protocol.Failed)
		return protocol.Errorf(failure.Code, "the store is promoted, but the coordinator could not be told: %w", err).With("run the command again")
	}
	narratePromotion(s, plan, pending)
	return show(a, plan, "")
}

// checkPromotable keeps a store that could never be promoted from stopping the box.
func checkPromotable(plan migrate.Plan) error {
	for _, b := range plan.Blockers {
		if code, never := map[migrate.Kind]protocol.Code{migrate.Copy: protocol.InvalidRequest, migrate.OtherLayout: protocol.HostLayoutOutdated}[b.Kind]; never {
			return protocol.Errorf(code, "cannot promote %s: %s", plan.Store, strings.TrimPrefix(b.Reason, ".: ")).With(b.Remedy)
		}
	}
	return nil
}

// awaitPromotion has the installation lock only while it tries to promote. giveUp is told for how long no blocker has been one that waiting clears.
func (a *app) awaitPromotion(ctx context.Context, s *migrate.Store, options migrate.Options, plan migrate.Plan, giveUp func(hopeless time.Duration) bool) (_ migrate.Plan, err error) {
	hoped, told, took := time.Now(), "", time.Duration(0)
	for {
		if plan.Ready {
			if plan, err = s.Promote(ctx, options); err != nil || plan.Ready {
				return plan, err
			}
		}
		if plan.Waiting() > 0 {
			hoped = time.Now()
		}
		gist, summary, lines := render.Progress(plan)
		if giveUp(time.Since(hoped)) {
			return plan, protocol.Errorf(protocol.HostUpgradeDrainRequired, "%s: %s cannot be promoted yet, and is untouched: %s", protocol.HostUpgradeDrainRequired, s.Path, summary).
				With(lines...).With("this box grants no card until the store is promoted; run this again or, to call it off:  dibs migrate rollback")
		}
		if gist != told {
			cli.Say("waiting, and granting no card meanwhile: "+summary, lines...)
			told = gist
		}
		// A large store is looked at less often, and the helper gets most of the disk.
		time.Sleep(max(200*time.Millisecond, 2*took))
		if stores, err := a.Client.HostStores(ctx); err == nil && stores.Standing(s.Path) == protocol.StoreForgotten {
			return plan, protocol.Errorf(protocol.Failed, "somebody has called the migration off")
		}
		looked := time.Now()
		if plan, err = s.Plan(ctx, options.Accept); err != nil {
			return plan, err
		}
		took = time.Since(looked)
	}
}

func narratePromotion(s *migrate.Store, plan migrate.Plan, news bool) {
	message := fmt.Sprintf("%s is promoted (archives: %d), and no longer keeps this box from granting its cards", s.Path, plan.Archives)
	if !news {
		message = s.Path + " was promoted before, and nothing was changed"
	}
	notes := []string{"to list its jobs:  dibs jobs --lane " + migrate.Lane}
	if len(plan.Accepted) > 0 {
		notes = append(notes, fmt.Sprintf("what you accepted (%d) is recorded in %s", len(plan.Accepted), s.RecordPath()))
	}
	cli.Say(message, notes...)
	if helper := s.Helper(); helper != "" {
		cli.Say(fmt.Sprintf("the old helper is retired to %[1]s.v6; dibs answers at %[1]s, and refuses all work from its clients", helper))
	} else {
		cli.Say("the old helper is still installed, and can still admit work, which dibs would not see", "to retire it, run this again with --helper PATH")
	}
	if _, summary, lines := render.Progress(plan); !plan.Ready {
		cli.Say("the store has been used since: "+summary, lines...)
	}
}
