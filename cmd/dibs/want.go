package main

import (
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

// duration is a flag that takes days too, and insists on a unit.
type duration struct {
	time.Duration
	given bool
}

func (d *duration) Set(text string) (err error) {
	d.Duration, err = config.ParseDuration(text)
	d.given = true
	return err
}

func (d *duration) Type() string { return "DUR" }

func (d *duration) String() string {
	if !d.given {
		return ""
	}
	return d.Duration.String()
}

// memory is a flag that takes a size.
type memory lease.MiB

func (m *memory) Set(text string) error {
	amount, err := config.ParseMemory(text)
	*m = memory(amount)
	return err
}

func (m *memory) Type() string { return "SIZE" }

func (m *memory) String() string {
	if *m == 0 {
		return ""
	}
	return lease.MiB(*m).String()
}

func addLaneFlag(flags *pflag.FlagSet) {
	flags.String("lane", "", "the `NAME` of your line of work (default: DIBS_LANE, else your user name)")
}

// choosing holds the flags that run, reserve and submit share.
type choosing struct {
	protocol.Want
	wait   duration
	noWait bool
}

func (c *choosing) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.SortFlags = false
	flags.IntVar(&c.Count, "gpus", 0, "take any `N` cards, all or none (default 1)")
	flags.StringSliceVar(&c.Cards, "gpu", nil, "take the cards with these `IDs`: 0, atlas/0 or a UUID")
	_ = command.RegisterFlagCompletionFunc("gpu", completing(cardIDs)) // the flag exists
	flags.Var((*memory)(&c.Memory), "mem", "share each card, and stay within this much of its memory, such as 8G")
	flags.StringVar(&c.Box, "box", "", "hold cards of the box with this `NAME`, for work driven from here")
	addLaneFlag(flags)
	flags.StringVar(&c.Note, "note", "", "`TEXT` that tells others what the card is for")
	flags.IntVar(&c.Priority, "priority", 0, "go before requests with a lower `N`; above 0 is for administrators")
	flags.Var(&c.wait, "wait", "give up after this long, with exit code 75 (default: no limit)")
	flags.BoolVar(&c.noWait, "no-wait", false, "give up at once if no card is free")
	flags.BoolVar(&c.DespiteBusy, "despite-busy", false, "accept a card that is in use outside dibs, but never a held one")
}

func (c *choosing) want(command *cobra.Command, lane string) (protocol.Want, error) {
	want := c.Want
	want.Lane = lane
	switch flags := command.Flags(); {
	case flags.Changed("gpus") && c.Count < 1:
		return want, usage("--gpus must be at least 1")
	case flags.Changed("gpu") && len(c.Cards) == 0:
		return want, usage("--gpu names no card")
	case flags.Changed("box") && strings.TrimSpace(c.Box) == "":
		return want, usage("--box names no box")
	case flags.Changed("gpus") && flags.Changed("gpu"):
		return want, usage("give --gpus or --gpu, not both")
	case c.noWait && c.wait.given:
		return want, usage("give --wait or --no-wait, not both")
	case c.noWait || c.wait.given:
		want.Wait = &c.wait.Duration
	}
	return want, want.Validate()
}

// narrator tells a user where they stand while they wait.
type narrator struct {
	began    time.Time
	waited   bool
	remedies string
}

func (n *narrator) waiting(w protocol.Waiting) {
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
		say("waiting: "+w.Reason, remedies...)
	} else {
		say(fmt.Sprintf("waiting, number %d in the queue: %s", w.Position, w.Reason), remedies...)
	}
}

func (n *narrator) granted(grant protocol.Grant) {
	if grant.Notice != "" {
		say(grant.Notice)
	}
	if n.waited {
		say(fmt.Sprintf("got %s after %s", granted(grant), lease.Span(time.Since(n.began))))
	}
}

func granted(grant protocol.Grant) string {
	if grant.Memory == 0 {
		return lease.CardIDs(grant.Cards)
	}
	return fmt.Sprintf("%s of %s", grant.Memory, lease.CardIDs(grant.Cards))
}
