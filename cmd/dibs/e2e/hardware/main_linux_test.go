//go:build gpu

// Package hardware tests dibs on real cards. Its binary is copied to a box that has a GPU and nothing of this repository.
package hardware

import (
	"flag"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.v", "true") // so that it says what it measures
	harness.Main(m, nil)
}
