package commands

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/migrate"
)

func (a *app) migrateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "migrate",
		Short: "Take a host over from the protocol 6 helper, and keep its finished jobs readable",
		Long: `Take a host over from the protocol 6 helper, and keep its finished jobs readable.
  dibs migrate plan                                  what is in the way; writes nothing
  dibs migrate drain --helper ~/.local/bin/worker    wait for its jobs, and then promote the host
  dibs migrate verify                                check that no archive has changed`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.PersistentFlags().String("store", "", "the store's root, a `DIR` (default: ~/.local/share/mac-worker/host, or under XDG_DATA_HOME)")
	command.AddCommand(a.migratePlanCommand(), a.migrateDrainCommand(), a.verifyCommand(), a.rollbackCommand(), a.registerCommand(), a.forgetStoreCommand(), answerCommand())
	return command
}

func storePath(command *cobra.Command) (string, error) {
	switch flag := command.Flag("store"); {
	case !flag.Changed:
		return migrate.DefaultPath()
	case flag.Value.String() == "":
		return "", cli.Usage("--store names no folder")
	default:
		return filepath.Abs(flag.Value.String())
	}
}

// storeAction wraps the work of a command that needs the store open.
func (a *app) storeAction(work func(context.Context, *migrate.Store) error) func(*cobra.Command, []string) error {
	return a.Action(func(command *cobra.Command, _ []string) error {
		path, err := storePath(command)
		if err != nil {
			return err
		}
		s, err := migrate.Open(path)
		if err != nil {
			return err
		}
		defer s.Close()
		return namingStore(command, work(command.Context(), s))
	})
}

// namingStore keeps a refusal's remedies on the store that was named.
func namingStore(command *cobra.Command, err error) error {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && command.Flag("store").Changed {
		for i, remedy := range refusal.Remedies {
			if _, last, _ := strings.Cut(remedy, "dibs migrate "); last != "" && !strings.Contains(last, " ") {
				refusal.Remedies[i] += " --store " + render.ShellWord(command.Flag("store").Value.String())
			}
		}
	}
	return err
}

func addAcceptFlags(command *cobra.Command, accept *migrate.Accept) {
	command.Flags().BoolVar(&accept.Collected, "accept-collected", false, "let index records stay whose jobs were garbage-collected")
	command.Flags().BoolVar(&accept.Older, "accept-older", false, "let finished jobs stay that are older than protocol 6")
}

func (a *app) migratePlanCommand() *cobra.Command {
	var accept migrate.Accept
	command := &cobra.Command{
		Use:   "plan [--store DIR]",
		Short: "Count the archives, and list everything that blocks a promotion",
		Long:  "Count the archives, and list everything that blocks a promotion. It writes nothing, and needs no coordinator.\nThe exit code is 0 if the store is ready, and 75 if it is blocked.",
		Args:  cobra.NoArgs,
		RunE: a.storeAction(func(ctx context.Context, s *migrate.Store) error {
			plan, err := s.Plan(ctx, accept)
			if err != nil {
				return err
			}
			if err := show(a, plan, render.Plan(plan)); err != nil || plan.Ready {
				return err
			}
			return cli.ExitError{Code: cli.ExitNotNow}
		}),
	}
	addAcceptFlags(command, &accept)
	return command
}

func (a *app) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify [--store DIR]",
		Short: "Check the archives against their checksums and each other",
		Long:  "Check the archives against the checksums of their promotion, and each job's records against each other. It writes nothing, and fails if it finds anything.",
		Args:  cobra.NoArgs,
		RunE: a.storeAction(func(ctx context.Context, s *migrate.Store) error {
			verification, err := s.Verify(ctx)
			if err != nil {
				return err
			}
			if err := show(a, verification, render.Verification(verification)); err != nil || verification.OK {
				return err
			}
			return cli.ExitError{Code: cli.ExitFailed}
		}),
	}
}

func (a *app) registerCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "register [--store DIR]",
		Short: "Have jobs, show and logs read a store, such as a copy, without promoting it",
		Long:  "Have jobs, show and logs read a store, such as a copy, without promoting it. Nothing is written to it, and each user reads it with their own rights.",
		Args:  cobra.NoArgs,
		RunE: a.storeAction(func(ctx context.Context, s *migrate.Store) error {
			stores, err := a.Client.HostStores(ctx)
			// A migration that is under way has registered it, and must not be ended by this.
			if err == nil && stores.Standing(s.Path) == protocol.StoreForgotten {
				stores, err = a.Client.SetHostStore(ctx, s.Path, protocol.StoreReadable)
			}
			if err != nil {
				return err
			}
			cli.Say(s.Path+" is registered, read-only", "to list its jobs:  dibs jobs --lane "+migrate.Lane)
			return show(a, stores, "")
		}),
	}
}

// registeredPath is that under which a store is known, even one that has been deleted.
func registeredPath(command *cobra.Command) (string, error) {
	path, err := storePath(command)
	if resolved, missing := filepath.EvalSymlinks(path); err == nil && missing == nil {
		return resolved, nil
	}
	return path, err
}

func (a *app) forgetStoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forget [--store DIR]",
		Short: "Stop reading a store; its files stay",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			path, err := registeredPath(command)
			if err != nil {
				return err
			}
			stores, err := a.Client.HostStores(command.Context())
			switch standing := stores.Standing(path); {
			case err != nil:
				return err
			case standing == protocol.StoreForgotten:
				return protocol.Errorf(protocol.NotFound, "%s is not registered", path)
			case standing == protocol.StoreDraining:
				return protocol.Errorf(protocol.Busy, "the migration of %s is not finished", path).With("to call it off:  dibs migrate rollback")
			}
			if stores, err = a.Client.SetHostStore(command.Context(), path, protocol.StoreForgotten); err != nil {
				return err
			}
			cli.Say("no longer reading " + path)
			return show(a, stores, "")
		}),
	}
}

// answerCommand is what the script in the old helper's place runs. Its first argument is the store, and the rest are the client's.
// Those scripts are on users' disks, so its name and arguments never change.
func answerCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "answer",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			var request io.Reader = os.Stdin
			if term.IsTerminal(int(os.Stdin.Fd())) {
				request = strings.NewReader("")
			}
			if err := migrate.Answer(args[0], args[1:], request, os.Stdout); err != nil {
				return cli.ExitError{Code: cli.ExitProtocol, Cause: err}
			}
			return nil
		},
	}
}
