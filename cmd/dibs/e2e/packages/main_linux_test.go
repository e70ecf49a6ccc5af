//go:build root && packages

// Package packages tests a built release, installed under a real systemd.
package packages

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
