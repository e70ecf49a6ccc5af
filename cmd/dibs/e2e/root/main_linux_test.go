//go:build root

// Package root tests what only root can set up: other users, namespaces and full disks.
package root

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
