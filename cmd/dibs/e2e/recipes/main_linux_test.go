//go:build recipes

// Package recipes runs the code blocks of docs/recipes.md, with real Optuna, Snakemake, PyTorch and Jupyter.
package recipes

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, nil) }
