// Package frontends tests what people and programs see: the command's text, reports, the MCP server, the page and webhooks.
package frontends

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
