// Package releases tests this tree against other versions: what they stored, what they answered, and upgrades from them.
package releases

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
