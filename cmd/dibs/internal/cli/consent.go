package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/lease"
)

// AddYieldFlags adds those that only a command with a keeper has.
func (c *Choosing) AddYieldFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&c.Preemptible, "preemptible", false, "use cards that would idle, beyond your limits, and give way to any request that is not preemptible")
	flags.Var((*warning)(&c.Warn), "warn", "the signal that announces a preemption and, with @DUR, comes that long before the time limit, as in USR1@5m (default TERM)")
}

// warning is a flag that takes SIGNAL@DUR, or either half.
type warning lease.Warning

// Set implements pflag.Value.
func (w *warning) Set(text string) error {
	parsed, err := ParseWarning(text)
	*w = warning(parsed)
	return err
}

// ParseWarning leaves it to the protocol to know the signals.
func ParseWarning(text string) (w lease.Warning, err error) {
	name, span, timed := strings.Cut(strings.TrimSpace(text), "@")
	w.Signal = strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG")
	if timed {
		w.Before, err = config.ParseDuration(span)
	}
	if err == nil && w == (lease.Warning{}) {
		err = fmt.Errorf("%q names no signal and no time; write SIGNAL@DUR, such as USR1@5m", text)
	}
	return w, err
}

// Type names the value in the help.
func (*warning) Type() string { return "SIGNAL@DUR" }

func (w *warning) String() string {
	if *w == (warning{}) {
		return ""
	}
	return fmt.Sprint(w.Signal, "@", w.Before)
}
