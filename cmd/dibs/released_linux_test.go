//go:build upgrade || freeze

package main

import (
	"flag"
	"os/exec"
	"slices"
)

var released = flag.String("released", "", "the `path` of a released dibs")

// installing gives the box a PATH of its own, with program installed there as dibs.
func (b *box) installing(program string) *box {
	b.t.Helper()
	equal(b.t, "that -released is given", program != "", true)
	other := b.with("PATH=" + b.home + "-bin:" + b.variable("PATH"))
	other.prefix = slices.Concat(b.prefix, []string{"env"})
	other.install(program)
	return other
}

// install replaces the box's dibs as a package manager does. What runs already keeps the old one.
func (b *box) install(program string) {
	b.t.Helper()
	command := exec.Command("sh", "-ec", `mkdir -p -m 755 "$1"; install "$0" "$1/draft"; mv "$1/draft" "$1/dibs"`, program, b.home+"-bin")
	b.spawn(command).exits(0)
}
