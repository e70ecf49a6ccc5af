// Package guide runs the commands of docs/guide.md, taken from the page itself.
package guide

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
