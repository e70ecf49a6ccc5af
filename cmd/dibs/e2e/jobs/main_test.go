//go:build linux || (windows && wine)

// Package jobs tests submitted jobs, on one box and across a lab.
package jobs

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
