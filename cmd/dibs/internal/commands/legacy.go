package commands

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) legacyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "legacy",
		Short: "Work beside a one-line lock file, and then replace it",
		Long: `Work beside a one-line lock file, and then replace it.

inspect says how dibs reads the file. After import, dibs never takes a card that
the file says is held. After cutover, it also writes the file for its own holds.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.inspectCommand(), a.importCommand(), a.listCommand(), a.cutoverCommand(), a.forgetCommand())
	return command
}

func lockPath(arg string) (string, error) {
	path, err := filepath.Abs(arg)
	if arg == "" || err != nil {
		return "", cli.Usage("%q names no lock file", arg)
	}
	return path, nil
}

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "inspect FILE",
		Short: "Judge a lock file, and explain the verdict",
		Long: `Judge a lock file, and explain the verdict. It needs no coordinator, and writes nothing.

The exit code is 0 for a dead holder or no lock, 75 for a live one, and 69 if dibs cannot decide.`,
		Args: cobra.ExactArgs(1),
		RunE: a.Action(func(_ *cobra.Command, args []string) error {
			path, err := lockPath(args[0])
			if err != nil {
				return err
			}
			lock := compat.Open(path, "", "")
			defer lock.Close()
			sighting := lock.Look(compat.Setting{Dialect: lease.Dialect{}.With(lease.DialectEdit(a.Config.Legacy.DialectOf(path))), Box: a.Config.Box})
			inspection := render.Inspect(path, sighting)
			switch err := show(a, inspection, inspection.Page(style())); {
			case err != nil || !sighting.Blocks():
				return err
			case sighting.Verdict == lease.Alive:
				return cli.ExitError{Code: cli.ExitNotNow}
			default:
				return cli.ExitError{Code: cli.ExitCannotDecide}
			}
		}),
	}
}

type lockCall func(*client.Client, context.Context, protocol.LockChange) (protocol.Locks, error)

// changeLock makes a command's work out of one of the client's calls, and the words for its result.
func (a *app) changeLock(cards *[]string, call lockCall, tell func(protocol.Lock, bool)) func(*cobra.Command, []string) error {
	return a.Action(func(command *cobra.Command, args []string) error {
		path, err := lockPath(args[0])
		switch {
		case err != nil:
			return err
		case !utf8.ValidString(path):
			return cli.Usage("the path %q is not UTF-8, and could not be stored: make a link to its folder", path)
		case command.Flags().Changed("gpu") && len(*cards) == 0:
			return cli.Usage("--gpu names no card")
		}
		watched, err := a.Client.Locks(command.Context())
		if err != nil {
			return err
		}
		path = watchedSpelling(path, watched)
		locks, err := call(a.Client, command.Context(), protocol.LockChange{Path: path, Cards: *cards, Dialect: lease.DialectEdit(a.Config.Legacy.DialectOf(path))})
		if err != nil {
			return err
		}
		tell(locks.Locks[0], locks.Changed)
		return show(a, locks, "")
	})
}

// watchedSpelling finds a lock that is watched through another link to its folder. Links are not
// resolved for good, because one such as "current" is meant to be followed afresh each time.
func watchedSpelling(path string, watched protocol.Locks) string {
	folder, err := os.Stat(filepath.Dir(path))
	for _, lock := range watched.Locks {
		if err == nil && filepath.Base(lock.Path) == filepath.Base(path) {
			if theirs, err := os.Stat(filepath.Dir(lock.Path)); err == nil && os.SameFile(folder, theirs) {
				return lock.Path
			}
		}
	}
	return path
}

func (a *app) importCommand() *cobra.Command {
	var cards []string
	command := &cobra.Command{
		Use:   "import FILE [--gpu ID]",
		Short: "Watch a lock file from now on, whether or not it exists",
		Long:  "Watch a lock file from now on, whether or not it exists. A line in it holds its cards until the line is removed or proved dead.",
		Args:  cobra.ExactArgs(1),
		RunE: a.changeLock(&cards, (*client.Client).ImportLock,
			func(lock protocol.Lock, changed bool) {
				news := fmt.Sprintf("watching %s for %s, in %s mode", lock.Path, strings.Join(lock.Cards, ","), lock.Mode)
				if !changed {
					news = "already " + news
				}
				if lock.Verdict == nil {
					cli.Say(news + "; " + lock.Reason)
				} else {
					cli.Say(fmt.Sprintf("%s; its line is %s: %s", news, lock.Verdict, lock.Reason))
				}
				if _, err := os.Stat(filepath.Dir(lock.Path)); os.IsNotExist(err) {
					cli.Say("its folder does not exist either: check the path")
				}
			}),
	}
	command.Flags().Var((*cli.Cards)(&cards), "gpu", "the `IDs` of the cards that the file guards (default: every card)")
	return command
}

func (a *app) cutoverCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cutover FILE",
		Short: "Have dibs write a watched lock file for its own holds",
		Long:  "Have dibs write a watched lock file for its own holds, so that scripts which only read it keep working. It refuses while another's line may be live.",
		Args:  cobra.ExactArgs(1),
		RunE: a.changeLock(new([]string), (*client.Client).CutOver,
			func(lock protocol.Lock, _ bool) {
				cli.Say(fmt.Sprintf("dibs owns %s, and writes a line there while it holds %s", lock.Path, strings.Join(lock.Cards, " or ")))
				if lock.Verdict != nil {
					cli.Say("the file has another's line now: " + lock.Reason)
				}
			}),
	}
}

func (a *app) forgetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forget FILE",
		Short: "Stop watching a lock file",
		Long:  "Stop watching a lock file, and remove dibs's own line from it. It refuses while another's line may be live.",
		Args:  cobra.ExactArgs(1),
		RunE: a.changeLock(new([]string), (*client.Client).ForgetLock,
			func(lock protocol.Lock, _ bool) { cli.Say("no longer watching " + lock.Path) }),
	}
}

func (a *app) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the watched lock files",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			locks, err := a.Client.Locks(command.Context())
			if err != nil {
				return err
			}
			if len(locks.Locks) == 0 && !a.JSON {
				cli.Say("no lock file is watched", "to watch one:  dibs legacy import FILE")
				return nil
			}
			return show(a, locks, render.Locks(locks.Locks, style()))
		}),
	}
}
