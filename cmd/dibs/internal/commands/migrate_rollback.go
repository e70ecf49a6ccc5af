package commands

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/migrate"
)

// rolledBack is the JSON form of rollback's answer. Undone is false if there had been no promotion.
type rolledBack struct {
	protocol.Envelope
	Store  string `json:"store"`
	Undone bool   `json:"undone"`
}

func (a *app) rollbackCommand() *cobra.Command {
	options := migrate.Options{Progress: func(step migrate.Step) { cli.Say(string(step)) }}
	command := &cobra.Command{
		Use:   "rollback [--store DIR]",
		Short: "Call a migration off, or undo it and put the old helper back",
		Long: `Call a migration off, or undo it and put the old helper back. The box then grants its cards, and no longer reads the store.
It refuses to undo a promotion while the store has work, or while dibs has holds that the old helper would know nothing of.`,
		Args: cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			path, err := registeredPath(command)
			if err != nil {
				return err
			}
			return namingStore(command, a.rollBack(command.Context(), path, options))
		}),
	}
	command.Flags().StringVar(&options.Helper, "helper", "", "confirm the helper's `PATH`, which root must do if its folder is not the store's user's")
	return command
}

func (a *app) rollBack(ctx context.Context, path string, options migrate.Options) error {
	stores, err := a.Client.HostStores(ctx)
	if err != nil {
		return err
	}
	report, standing, next := rolledBack{Store: path}, stores.Standing(path), protocol.StoreForgotten
	report.Stamp()
	// A store that has been deleted must not stop the box for ever.
	if s, err := migrate.Open(path); err == nil {
		defer s.Close()
		// A second drain, which waits to retire the helper, is called off by itself.
		if plan, _ := s.Plan(ctx, migrate.Accept{}); standing == protocol.StoreDraining && plan.Promoted && !plan.Ready && s.Helper() == "" {
			next = protocol.StoreReadable
		} else if report.Undone, err = a.undoPromotion(ctx, s, options); err != nil {
			return err
		}
	} else if standing == protocol.StoreForgotten || !protocol.HasCode(err, protocol.NotFound) {
		return err
	}
	if _, err := a.Client.SetHostStore(ctx, path, next); err != nil {
		return err
	}
	switch {
	case report.Undone:
		cli.Say("the promotion of "+path+" is undone", "the old helper and dibs know nothing of each other's work, so use only one of them")
	case standing == protocol.StoreDraining:
		cli.Say("the migration of "+path+" is called off", "this box grants its cards again, and knows nothing of the old helper's jobs")
	default:
		cli.Say(path + " has no migration to roll back, and is not registered now")
	}
	return show(a, report, "")
}

func (a *app) undoPromotion(ctx context.Context, s *migrate.Store, options migrate.Options) (bool, error) {
	if s.Helper() != "" {
		drain, err := a.Client.DrainStatus(ctx, "")
		if err != nil {
			return false, err
		}
		if _, lines := render.Blockers(drain.Holds, time.Now()); len(lines) > 0 {
			return false, protocol.Errorf(protocol.HostUpgradeRollbackUnsafe, "will not roll back: the old helper would start jobs beside these holds of dibs").
				With(lines...).With("to let them finish, and grant no more:  dibs drain")
		}
	}
	return s.Rollback(ctx, options)
}
