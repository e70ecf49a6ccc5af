package frontends

import (
	"regexp"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/commands"
)

func TestNoFlagsErrorShowsGosInternals(t *testing.T) {
	t.Parallel()
	internals := regexp.MustCompile(`strconv|Parse[A-Z]|invalid syntax|out of range|time: |bare "|parse error|%!`)
	var refused int
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			for _, value := range []string{"x", "0,1", "1.5", "-", `"`, "99999999999999999999"} {
				err := command.Flags().Set(flag.Name, value)
				if err == nil {
					continue
				}
				refused++
				if said := command.FlagErrorFunc()(command, err).Error(); internals.MatchString(said) {
					t.Errorf("%s --%s=%s says: %s", command.CommandPath(), flag.Name, value, said)
				}
			}
		})
		for _, sub := range command.Commands() {
			visit(sub)
		}
	}
	visit(commands.Root(""))
	harness.Equal(t, "that over a hundred values were refused", refused > 100, true)
}
