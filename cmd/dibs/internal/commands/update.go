package commands

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func (a *app) updateCommand() *cobra.Command {
	var jobs selecting
	var change protocol.JobChange
	var priority, maxRunning, cpus int
	var count cli.Count
	var model cli.Models
	var note string
	var paused, despiteBusy, linked bool
	var timeout cli.Duration
	var memory, minMemory, ram sizeOrZero
	command := &cobra.Command{
		Use:   "update (" + selectingUsage + ") [flags]",
		Short: "Change queued jobs in their places, or a running one's time limit",
		Example: `  dibs update $sweep --max-running 2
  dibs update --lane nightly --paused
  dibs update $id --timeout 12h`,
		RunE: a.onJobs(&jobs, func(command *cobra.Command) error {
			flags := command.Flags()
			if flags.Changed("gpu") && len(change.Cards) == 0 || flags.Changed("box") && strings.TrimSpace(change.Box) == "" {
				return cli.Usage("--gpu or --box is empty")
			}
			if change.All = count.All; !count.All {
				change.Count = given(flags, "gpus", count.Number)
			}
			change.Priority, change.MaxRunning = given(flags, "priority", priority), given(flags, "max-running", maxRunning)
			change.Model, change.MinMemory, change.Linked = given(flags, "model", string(model)), given(flags, "min-mem", lease.MiB(minMemory.Memory)), given(flags, "linked", linked)
			change.CPUs, change.RAM = given(flags, "cpus", cpus), given(flags, "ram", lease.MiB(ram.Memory))
			change.Note, change.Paused, change.DespiteBusy = given(flags, "note", note), given(flags, "paused", paused), given(flags, "despite-busy", despiteBusy)
			change.Timeout, change.Memory = given(flags, "timeout", timeout.Duration), given(flags, "mem", lease.MiB(memory.Memory))
			acted, err := a.Client.Update(command.Context(), protocol.JobsUpdate{Selection: jobs.Selection, Change: change})
			if err != nil {
				return err
			}
			return a.conclude(acted, "updated", "change")
		}),
	}
	jobs.addTo(command)
	a.AddForceFlags(command)
	flags := command.Flags()
	flags.Var((*cli.Number)(&priority), "priority", "go before requests with a lower `N`; above 0 is for administrators")
	flags.Var(&timeout, "timeout", "end it after it has run this long in all, or never for 0")
	flags.StringVar(&note, "note", "", "`TEXT` that tells others what the card is for")
	flags.Var((*cli.Number)(&maxRunning), "max-running", "run at most `N` of an array's tasks at once, or any number for 0")
	flags.BoolVar(&paused, "paused", false, "keep its place, and do not start it; --paused=false lets it go")
	flags.Var(&count, "gpus", "take any `N` cards, or all")
	flags.Var(&model, "model", `take only cards of these models, or any for ""`)
	flags.Var(&minMemory, "min-mem", "take only cards of at least this size, or any for 0")
	flags.BoolVar(&linked, "linked", false, "wait for cards that NVLink joins; --linked=false takes any")
	flags.Var((*cli.Number)(&cpus), "cpus", "take `N` of the box's cores too, or have none counted for 0")
	flags.Var(&ram, "ram", "take this much of the box's RAM too, or have none counted for 0")
	flags.Var((*cli.Cards)(&change.Cards), "gpu", "take the cards with these `IDs`")
	flags.Var(&memory, "mem", "share each card, and stay within this much of its memory; 0 is for whole cards")
	flags.StringVar(&change.Box, "box", "", "run it on the box with this `NAME`")
	flags.BoolVar(&change.Anywhere, "anywhere", false, "run it on whichever box has the cards first")
	flags.BoolVar(&despiteBusy, "despite-busy", false, "accept a card that is in use outside dibs, but never a held one")
	return command
}

// given is nil for a flag that was left out.
func given[Value any](flags *pflag.FlagSet, name string, value Value) *Value {
	if !flags.Changed(name) {
		return nil
	}
	return &value
}

// sizeOrZero is a size that may be 0.
type sizeOrZero struct{ cli.Memory }

// Set implements pflag.Value.
func (m *sizeOrZero) Set(text string) error {
	if strings.TrimSpace(text) == "0" {
		m.Memory = 0
		return nil
	}
	return m.Memory.Set(text)
}
