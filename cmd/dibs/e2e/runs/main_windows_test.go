//go:build wine

package runs

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) {
	harness.Main(m, map[string]func(){"keyboard": keyboardMain, "console": consoleMain})
}
