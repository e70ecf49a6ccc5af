//go:build linux || (windows && wine)

// Package harness starts real dibs processes for the tests in the folders of e2e.
//
// The test binary is itself the dibs that they run. So it needs no build beside it, and its tags and -race reach every process.
// A helper that only one folder needs belongs in that folder.
package harness

import (
	"flag"
	"maps"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/commands"
)

// AtOnce is how many tests run side by side, unless -parallel says otherwise.
// They spend most of their time waiting, so several can share a core. go test already runs one folder on each core.
var AtOnce = 3

// Main is each folder's TestMain. It puts this binary on the PATH as the real dibs, as a job for it to run,
// and as the programs that the folder adds.
func Main(m *testing.M, added map[string]func()) {
	_ = flag.Set("test.parallel", strconv.Itoa(AtOnce))

	programs := map[string]func(){"dibs": func() { commands.Main("") }, "job": jobMain}
	maps.Copy(programs, systemPrograms())
	maps.Copy(programs, added)
	testscript.Main(m, programs)
}
