package commands

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// fileAction is for a command that has the coordinator write or read a backup.
func (a *app) fileAction(call func(context.Context, protocol.LabFile) (protocol.Backup, error), narrate func(protocol.Backup)) func(*cobra.Command, []string) error {
	return a.Action(func(command *cobra.Command, args []string) error {
		if args[0] == "" || args[0] == "-" {
			return cli.Usage("name a file: the coordinator opens it itself, so it cannot be stdin or stdout")
		}
		path, err := filepath.Abs(args[0])
		if err != nil {
			return err
		}
		backup, err := call(command.Context(), protocol.LabFile{Path: path})
		if err != nil {
			return err
		}
		narrate(backup)
		return show(a, backup, "")
	})
}

func (a *app) labBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the holds and the history to a file",
		Args:  cobra.ExactArgs(1),
		RunE: a.fileAction(func(ctx context.Context, file protocol.LabFile) (protocol.Backup, error) {
			return a.Client.Backup(ctx, file)
		}, func(b protocol.Backup) {
			cli.Say(fmt.Sprintf("wrote %s (holds: %d, history: %d); in a lab it has this box's keys, so keep it private", b.Path, b.Holds, b.History))
		}),
	}
}

func (a *app) labRestoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Replace the lab's store with a backup; running work keeps its cards",
		Long: `Replace the lab's store with a backup. Run it on one box: the others follow.

Each box adds the holds that are newer than the backup before it grants anything. Nothing is deleted.`,
		Args: cobra.ExactArgs(1),
		RunE: a.fileAction(func(ctx context.Context, file protocol.LabFile) (protocol.Backup, error) {
			return a.Client.Restore(ctx, file)
		}, func(b protocol.Backup) {
			notes := b.Notices
			if b.Displaced != "" {
				notes = append(notes, "this box's old store is in "+b.Displaced)
			}
			if b.Undo != "" {
				notes = append(notes, "to undo it, restore "+b.Undo)
			}
			cli.Say(fmt.Sprintf("restored the backup taken on %s at %s (holds: %d, history: %d)", b.Box, b.Taken.Local().Format(time.DateTime), b.Holds, b.History), notes...)
		}),
	}
}

func (a *app) labRecoverCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "recover",
		Short: "Start the lab again from this box, after most voters are lost for good",
		Long: `Start the lab again from this box, after most voters are lost for good. Run it on one box.

The missing boxes stay members, and their holds stay undecidable. Those that return follow by themselves.`,
		Args: cobra.NoArgs,
		RunE: a.labAction(func(command *cobra.Command, _ []string) (protocol.Lab, error) {
			return a.Client.RecoverLab(command.Context())
		}),
	}
}
