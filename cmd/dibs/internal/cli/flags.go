package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/config"
)

// Number is a flag that takes a whole number. pflag's own would read 010 as 8.
type Number int

// Set implements pflag.Value.
func (n *Number) Set(text string) error {
	value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil {
		return fmt.Errorf("%q is not a whole number of at most nine digits", text)
	}
	*n = Number(value)
	return nil
}

// Type names the value in the help.
func (*Number) Type() string { return "N" }

func (n *Number) String() string { return strconv.Itoa(int(*n)) }

// Count is a flag that takes a number of cards, or the word all.
type Count struct {
	Number int
	All    bool
}

// Set implements pflag.Value.
func (c *Count) Set(text string) error {
	if *c = (Count{All: strings.EqualFold(strings.TrimSpace(text), "all")}); c.All {
		return nil
	}
	return (*Number)(&c.Number).Set(text)
}

// Type names the value in the help.
func (*Count) Type() string { return "N" }

func (c *Count) String() string {
	if c.All {
		return "all"
	}
	return strconv.Itoa(c.Number)
}

// Models is a flag that takes models of cards, with commas between them. It may be given more than once.
type Models string

// Set implements pflag.Value.
func (m *Models) Set(text string) error {
	var models []string
	for model := range strings.SplitSeq(string(*m)+","+text, ",") {
		if model = strings.Join(strings.Fields(model), " "); model != "" {
			models = append(models, model)
		}
	}
	*m = Models(strings.Join(models, ","))
	return nil
}

// Type names the value in the help.
func (*Models) Type() string { return "MODELS" }

func (m *Models) String() string { return string(*m) }

// Cards is a flag that takes cards, with commas between them, and ranges. It may be given more than once.
type Cards []string

// Set implements pflag.Value.
func (c *Cards) Set(text string) error {
	cards, err := config.ParseCards(text)
	*c = append(*c, cards...)
	return err
}

// Type names the value in the help.
func (*Cards) Type() string { return "IDs" }

func (c *Cards) String() string { return strings.Join(*c, ",") }

// explainFlag words a bad value without the names of Go's functions.
func explainFlag(_ *cobra.Command, err error) error {
	bad, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag, value := bad.GetFlag(), bad.GetValue()
	switch {
	case flag.Name == "gpus" && strings.ContainsAny(value, ",-/"):
		return fmt.Errorf("--gpus takes a number of cards, and not %q; to name the cards, use --gpu", value)
	case flag.Value.Type() == "bool":
		return fmt.Errorf("--%s takes no value, or true or false, and not %q", flag.Name, value)
	case flag.Value.Type() == "stringSlice":
		return fmt.Errorf("--%s takes words with commas between them, and not %q", flag.Name, value)
	default:
		return fmt.Errorf("--%s: %w", flag.Name, bad.Unwrap())
	}
}
