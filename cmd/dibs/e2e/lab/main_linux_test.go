// Package lab tests several boxes together: membership, silence, backups, and grants that are taken back.
package lab

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
