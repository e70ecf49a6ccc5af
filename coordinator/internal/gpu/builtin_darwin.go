package gpu

import (
	"strings"

	"golang.org/x/sys/unix"
)

// builtIn names the Mac's own GPU, after its chip. No tool says who uses it, so it is unprobed.
func builtIn() (name string, ok bool) {
	if chip, _ := unix.Sysctl("machdep.cpu.brand_string"); strings.HasPrefix(chip, "Apple") {
		return chip + " GPU", true
	}
	return "built-in GPU", true
}
