// Package legacy tests how dibs takes over from older tools: their lock files, and the migration of a host store.
package legacy

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) {
	harness.Main(m, map[string]func(){"old-helper": oldHelperMain, "migrate-and-die": migrateAndDie})
}
