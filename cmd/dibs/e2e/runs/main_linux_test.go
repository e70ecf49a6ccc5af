// Package runs tests runs and reservations on one box: the queue, process trees, terminals, and outages of the coordinator.
package runs

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
