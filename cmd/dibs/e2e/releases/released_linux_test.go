//go:build upgrade || freeze

package releases

import (
	"flag"
	"os/exec"
	"slices"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

var released = flag.String("released", "", "the `path` of a released dibs")

// installing gives the box a PATH of its own, with program installed there as dibs.
func installing(b *harness.Box, program string) *harness.Box {
	b.T.Helper()
	harness.Equal(b.T, "that -released is given", program != "", true)
	other := b.With("PATH=" + b.Home + "-bin:" + b.Variable("PATH"))
	other.Prefix = slices.Concat(b.Prefix, []string{"env"})
	install(other, program)
	return other
}

// install replaces the box's dibs as a package manager does. What runs already keeps the old one.
func install(b *harness.Box, program string) {
	b.T.Helper()
	command := exec.Command("sh", "-ec", `mkdir -p -m 755 "$1"; install "$0" "$1/draft"; mv "$1/draft" "$1/dibs"`, program, b.Home+"-bin")
	b.Spawn(command).Exits(0)
}
