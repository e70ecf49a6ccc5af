//go:build netns

// Package partitions tests a lab in network namespaces, under partitions, kills and pauses.
package partitions

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
