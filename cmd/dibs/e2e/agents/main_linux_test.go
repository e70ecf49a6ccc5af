// Package agents tests what sets coding agents up, and keeps them from forgetting dibs.
package agents

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
