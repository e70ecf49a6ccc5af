package commands

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (a *app) labCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "lab",
		Short: "Share cards between boxes",
		Long: `Share cards between boxes, with one queue and one view.

  dibs lab init --listen 10.0.0.1:7420          on the first box
  dibs lab invite                               on any member, once for each other box
  dibs lab join TOKEN --listen 10.0.0.2:7420    on that box

All but members are for root and the user who started the coordinator.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(
		a.labInitCommand(), a.labInviteCommand(), a.labJoinCommand(), a.labMembersCommand(), a.labSetCommand(), a.labRenameCommand(),
		a.labLeaveCommand(), a.labRemoveCommand(), a.labBackupCommand(), a.labRestoreCommand(), a.labRecoverCommand(),
	)
	return command
}

// labAction is for a command that ends by showing the members.
func (a *app) labAction(work func(command *cobra.Command, args []string) (protocol.Lab, error)) func(*cobra.Command, []string) error {
	return a.Action(func(command *cobra.Command, args []string) error {
		lab, err := work(command, args)
		if err != nil {
			return err
		}
		return show(a, lab, render.Lab(lab, style()))
	})
}

// placing holds the flags that say how a box takes part.
type placing struct {
	protocol.LabPlace
	neverVote bool
}

func (p *placing) addFlags(command *cobra.Command, voting bool) {
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&p.Listen, "listen", "", "the `HOST:PORT` that this box listens on")
	flags.StringVar(&p.Advertise, "advertise", "", "the `HOST:PORT` at which the others reach it, if that is another")
	if voting {
		flags.BoolVar(&p.neverVote, "never-vote", false, "keep this box out of the quorum, as suits a laptop")
	}
}

func (p *placing) place(command *cobra.Command) protocol.LabPlace {
	if command.Flags().Changed("never-vote") {
		p.NeverVote = &p.neverVote
	}
	return p.LabPlace
}

func needListen() error {
	return cli.Usage("give the address that the other boxes reach this one at").With("for example:  --listen 10.0.0.5:7420")
}

func (a *app) labInitCommand() *cobra.Command {
	var p placing
	command := &cobra.Command{
		Use:   "init --listen HOST:PORT [--advertise HOST:PORT]",
		Short: "Make this box the first of a lab; it keeps its holds and history",
		Args:  cobra.NoArgs,
		RunE: a.labAction(func(command *cobra.Command, _ []string) (protocol.Lab, error) {
			if p.Listen == "" {
				return protocol.Lab{}, needListen()
			}
			lab, err := a.Client.InitLab(command.Context(), p.place(command))
			lab.Notices = append(lab.Notices, "to add a box:  dibs lab invite")
			return lab, err
		}),
	}
	p.addFlags(command, false)
	return command
}

func (a *app) labInviteCommand() *cobra.Command {
	life := cli.Duration{Duration: time.Hour}
	command := &cobra.Command{
		Use:   "invite [--for DUR]",
		Short: "Print a token that lets one box join",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			invitation, err := a.Client.Invite(command.Context(), protocol.LabInvite{For: life.Duration})
			if err != nil {
				return err
			}
			defer cli.Say(fmt.Sprintf("the token admits one box, until %s; keep it secret", invitation.Expires.Local().Format(time.DateTime)),
				"on that box:  dibs lab join TOKEN --listen HOST:PORT")
			return show(a, invitation, invitation.Token+"\n")
		}),
	}
	command.Flags().Var(&life, "for", "how long the token lasts (default 1h)")
	return command
}

func (a *app) labJoinCommand() *cobra.Command {
	const longestToken = 4096
	var p placing
	command := &cobra.Command{
		Use:   "join TOKEN --listen HOST:PORT [--advertise HOST:PORT] [--never-vote]",
		Short: "Join a lab; this box keeps its holds and history",
		Long: `Join a lab. This box keeps its holds and history. If it fails, run it again.

With - for TOKEN, it is read from stdin, where other users cannot see it.`,
		Args: cobra.ExactArgs(1),
		RunE: a.labAction(func(command *cobra.Command, args []string) (protocol.Lab, error) {
			token := args[0]
			if p.Listen == "" {
				return protocol.Lab{}, needListen()
			}
			if token == "-" {
				data, err := io.ReadAll(io.LimitReader(os.Stdin, longestToken))
				if token = string(data); err != nil {
					return protocol.Lab{}, fmt.Errorf("cannot read the token: %w", err)
				}
			}
			return a.Client.JoinLab(command.Context(), protocol.LabJoin{LabPlace: p.place(command), Token: token})
		}),
	}
	p.addFlags(command, true)
	return command
}

func (a *app) labMembersCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "members",
		Short: "List the boxes, and say how many failures the lab survives",
		Args:  cobra.NoArgs,
		RunE: a.labAction(func(command *cobra.Command, _ []string) (protocol.Lab, error) {
			return a.Client.Members(command.Context())
		}),
	}
}

func (a *app) labSetCommand() *cobra.Command {
	var p placing
	command := &cobra.Command{
		Use:   "set [--listen HOST:PORT] [--advertise HOST:PORT] [--never-vote[=false]]",
		Short: "Change this box's address, or whether it may vote",
		Args:  cobra.NoArgs,
		RunE: a.labAction(func(command *cobra.Command, _ []string) (protocol.Lab, error) {
			if p.place(command) == (protocol.LabPlace{}) {
				return protocol.Lab{}, cli.Usage("give --listen, --advertise or --never-vote")
			}
			return a.Client.SetPlace(command.Context(), p.place(command))
		}),
	}
	p.addFlags(command, true)
	return command
}

func (a *app) labRenameCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rename NAME",
		Short: "Rename this box, before it joins a lab",
		Args:  cobra.ExactArgs(1),
		RunE: a.labAction(func(command *cobra.Command, args []string) (protocol.Lab, error) {
			return a.Client.RenameBox(command.Context(), protocol.LabRename{Name: args[0]})
		}),
	}
}

func (a *app) labLeaveCommand() *cobra.Command {
	var leave protocol.LabLeave
	command := &cobra.Command{
		Use:   "leave [--force]",
		Short: "Make this a single box again; it keeps its holds and its history",
		Args:  cobra.NoArgs,
		RunE: a.labAction(func(command *cobra.Command, _ []string) (protocol.Lab, error) {
			return a.Client.LeaveLab(command.Context(), leave)
		}),
	}
	command.Flags().BoolVar(&leave.Force, "force", false, "do not tell the lab, which needs no quorum; the history stays behind")
	return command
}

func (a *app) labRemoveCommand() *cobra.Command {
	var remove protocol.LabRemove
	command := &cobra.Command{
		Use:   "remove BOX [--force --reason TEXT]",
		Short: "Take another box out of the lab, and lock it out",
		Args:  cobra.ExactArgs(1),
		RunE: a.labAction(func(command *cobra.Command, args []string) (protocol.Lab, error) {
			remove.Box = args[0]
			if err := remove.Validate(); err != nil {
				return protocol.Lab{}, err
			}
			return a.Client.RemoveBox(command.Context(), remove)
		}),
	}
	command.Flags().BoolVar(&remove.Force, "force", false, "end its holds, and those on its cards; nothing is killed")
	command.Flags().StringVar(&remove.Reason, "reason", "", "`TEXT` that says why it is safe to force")
	return command
}
