// Package cards tests what dibs learns from GPU tools and model runtimes, and how it shares a card.
package cards

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) {
	harness.AtOnce = 6 // these wait for probes, which come seconds apart
	harness.Main(m, map[string]func(){"hog": hogMain, "call": callMain, "time-calls": timeCallsMain})
}
