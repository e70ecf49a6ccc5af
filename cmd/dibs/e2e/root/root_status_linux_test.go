//go:build root

package root

import (
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMineLeavesOutOtherUsersOfTheSameLane(t *testing.T) {
	b := harness.NewSharedBox(t, "DIBS_CARDS=2").Serve()
	anas := b.As(harness.Ana)
	roots := b.Reserve("--for", "1h", "--lane", "judge")
	hers := anas.Reserve("--for", "1h", "--lane", "judge")

	page := anas.Line(0, "status --mine").Stdout()
	harness.Contains(t, page, hers)
	harness.Equal(t, "that root's hold is shown", strings.Contains(page, roots), false)
}
