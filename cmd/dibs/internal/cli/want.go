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

// Kind holds the flags that say how many cards are wanted, of which kind, and with what to feed them.
type Kind struct {
	Count Count
	lease.Demands
}

// AddFlags adds them.
func (k *Kind) AddFlags(flags *pflag.FlagSet) {
	flags.Var(&k.Count, "gpus", "take any `N` cards, all or none; 0 is for work that needs no card, and all for every one (default 1)")
	flags.Var((*Models)(&k.Model), "model", "take only cards whose names have the words of one of these `MODELS`, such as A100,H100")
	flags.Var((*Memory)(&k.MinMemory), "min-mem", "take only cards of at least this size, such as 40G, and the smallest first")
	flags.BoolVar(&k.Linked, "linked", false, "wait for cards that NVLink joins")
	flags.Var((*Number)(&k.CPUs), "cpus", "take `N` of the box's cores too, near the cards")
	flags.Var((*Memory)(&k.RAM), "ram", "take this much of the box's RAM too, such as 64G")
}

// Chosen returns what the flags ask for, which has still to be validated.
func (k *Kind) Chosen(flags *pflag.FlagSet) (want protocol.Want, err error) {
	want.Count, want.Demands = k.Count.Number, k.Demands
	want.All, want.Cardless = k.Count.All, flags.Changed("gpus") && k.Count == Count{}
	switch {
	case want.Count < 0:
		return want, Usage("--gpus must not be negative")
	case flags.Changed("gpus") && flags.Changed("gpu"):
		return want, Usage("give --gpus or --gpu, not both")
	case flags.Changed("model") && want.Model == "":
		return want, Usage("--model names no model")
	case flags.Changed("cpus") && want.CPUs < 1:
		return want, Usage("--cpus must be at least 1; leave it out to have no cores counted")
	}
	return want, nil
}

// Choosing holds the flags that run, reserve and submit share.
type Choosing struct {
	protocol.Want
	kind       Kind
	wait, idle Duration
	noWait     bool
}

// AddFlags adds them to a command.
func (c *Choosing) AddFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.SortFlags = false
	c.kind.AddFlags(flags)
	flags.Var((*Cards)(&c.Cards), "gpu", "take the cards with these `IDs`, such as 0-3,6, atlas/0 or a UUID")
	_ = command.RegisterFlagCompletionFunc("gpu", Completing(CardIDs)) // the flag exists
	flags.Var((*Memory)(&c.Memory), "mem", "share each card, and stay within this much of its memory, such as 8G")
	flags.StringVar(&c.Box, "box", "", "hold cards of the box with this `NAME`, for work driven from here")
	AddLaneFlag(flags)
	flags.StringVar(&c.Note, "note", "", "`TEXT` that tells others what the card is for")
	flags.Var((*Number)(&c.Priority), "priority", "go before requests with a lower `N`; above 0 is for administrators")
	flags.Var(&c.wait, "wait", "give up after this long, with exit code 75 (default: no limit)")
	flags.BoolVar(&c.noWait, "no-wait", false, "give up at once if no card is free")
	flags.Var(&c.idle, "idle-timeout", "end it once its cards and its processes have been idle this long")
	flags.BoolVar(&c.DespiteBusy, "despite-busy", false, "accept a card that is in use outside dibs, but never a held one")
}

// Chosen checks the flags, and returns what they ask for.
func (c *Choosing) Chosen(command *cobra.Command, lane string) (protocol.Want, error) {
	want := c.Want
	kind, err := c.kind.Chosen(command.Flags())
	want.Lane, want.Count, want.Cardless, want.Demands = lane, kind.Count, kind.Cardless, kind.Demands
	want.IdleTimeout = c.idle.Duration
	switch flags := command.Flags(); {
	case c.idle.Given && c.idle.Duration == 0:
		return want, Usage("--idle-timeout must be longer than 0; leave it out for none")
	case err != nil:
		return want, err
	case flags.Changed("gpu") && len(c.Cards) == 0:
		return want, Usage("--gpu names no card")
	case flags.Changed("box") && strings.TrimSpace(c.Box) == "":
		return want, Usage("--box names no box")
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
