// Package times tests how work is ended that has agreed to that, the lab's time limits, and bookings.
package times

import (
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }

// signalsOf lists those that a stubborn job has had.
func signalsOf(b *harness.Box, name string) string {
	return strings.ReplaceAll(strings.TrimSpace(b.Read("jobs/"+name+".signals")), "\n", ", ")
}

func awaitSignals(b *harness.Box, name, want string) {
	b.T.Helper()
	b.Await(name+" has had "+want, func() bool { return signalsOf(b, name) == want })
}
