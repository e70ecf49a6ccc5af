package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Duration is a flag that takes days too, and insists on a unit.
type Duration struct {
	time.Duration
	Given bool
}

// Set implements pflag.Value.
func (d *Duration) Set(text string) (err error) {
	d.Duration, err = config.ParseDuration(text)
	d.Given = true
	return err
}

// Type names the value in the help.
func (d *Duration) Type() string { return "DUR" }

func (d *Duration) String() string {
	if !d.Given {
		return ""
	}
	return d.Duration.String()
}

// Memory is a flag that takes a size.
type Memory lease.MiB

// Set implements pflag.Value.
func (m *Memory) Set(text string) error {
	amount, err := config.ParseMemory(text)
	*m = Memory(amount)
	return err
}

// Type names the value in the help.
func (m *Memory) Type() string { return "SIZE" }

func (m *Memory) String() string {
	if *m == 0 {
		return ""
	}
	return lease.MiB(*m).String()
}

// AddLaneFlag adds --lane, which config.Load reads.
func AddLaneFlag(flags *pflag.FlagSet) {
	flags.String("lane", "", "the `NAME` of your line of work (default: DIBS_LANE, else your user name)")
}

// Choosing holds the flags that run, reserve and submit share.
type Choosing struct {
	protocol.Want
	wait   Duration
	noWait bool
}

// AddFlags adds them to a command.
func (c *Choosing) AddFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.SortFlags = false
	flags.Var((*Number)(&c.Count), "gpus", "take any `N` cards, all or none; 0 is for work that needs no card (default 1)")
	flags.Var((*Cards)(&c.Cards), "gpu", "take the cards with these `IDs`, such as 0-3,6, atlas/0 or a UUID")
	_ = command.RegisterFlagCompletionFunc("gpu", Completing(CardIDs)) // the flag exists
	flags.Var((*Memory)(&c.Memory), "mem", "share each card, and stay within this much of its memory, such as 8G")
	flags.StringVar(&c.Box, "box", "", "hold cards of the box with this `NAME`, for work driven from here")
	AddLaneFlag(flags)
	flags.StringVar(&c.Note, "note", "", "`TEXT` that tells others what the card is for")
	flags.Var((*Number)(&c.Priority), "priority", "go before requests with a lower `N`; above 0 is for administrators")
	flags.Var(&c.wait, "wait", "give up after this long, with exit code 75 (default: no limit)")
	flags.BoolVar(&c.noWait, "no-wait", false, "give up at once if no card is free")
	flags.BoolVar(&c.DespiteBusy, "despite-busy", false, "accept a card that is in use outside dibs, but never a held one")
}

// Chosen checks the flags, and returns what they ask for.
func (c *Choosing) Chosen(command *cobra.Command, lane string) (protocol.Want, error) {
	want := c.Want
	want.Lane, want.Cardless = lane, command.Flags().Changed("gpus") && c.Count == 0
	switch flags := command.Flags(); {
	case c.Count < 0:
		return want, Usage("--gpus must not be negative")
	case flags.Changed("gpu") && len(c.Cards) == 0:
		return want, Usage("--gpu names no card")
	case flags.Changed("box") && strings.TrimSpace(c.Box) == "":
		return want, Usage("--box names no box")
	case flags.Changed("gpus") && flags.Changed("gpu"):
		return want, Usage("give --gpus or --gpu, not both")
	case c.noWait && c.wait.Given:
		return want, Usage("give --wait or --no-wait, not both")
	case c.noWait || c.wait.Given:
		want.Wait = &c.wait.Duration
	}
	return want, want.Validate()
}

// Narrator tells a user where they stand while they wait.
type Narrator struct {
	Began    time.Time
	waited   bool
	remedies string
}

// Waiting gives the place in the queue, and the remedies if they are new.
func (n *Narrator) Waiting(w protocol.Waiting) {
	remedies := w.Remedies
	if joined := strings.Join(remedies, "\n"); joined == n.remedies {
		remedies = nil
	} else {
		n.remedies = joined
	}
	if n.waited = true; !w.Start.IsZero() {
		w.Reason += "; expected to start " + render.Estimate(w.Start, time.Now())
	}
	if w.Position == 0 {
		Say("waiting: "+w.Reason, remedies...)
	} else {
		Say(fmt.Sprintf("waiting, number %d in the queue: %s", w.Position, w.Reason), remedies...)
	}
}

// Granted ends the story, if there was one.
func (n *Narrator) Granted(grant protocol.Grant) {
	if grant.Notice != "" {
		Say(grant.Notice)
	}
	if n.waited {
		Say(fmt.Sprintf("got %s after %s", Granted(grant), lease.Span(time.Since(n.Began))))
	}
}

// Granted names the cards of a grant, and its share of them.
func Granted(grant protocol.Grant) string {
	if grant.Memory == 0 {
		return cmp.Or(lease.CardIDs(grant.Cards), "its turn")
	}
	return fmt.Sprintf("%s of %s", grant.Memory, lease.CardIDs(grant.Cards))
}
