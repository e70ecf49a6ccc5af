//go:build recipes

package recipes

import (
	"os"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestPyTorchLosesAndRepeatsNoStepWhenPreempted(t *testing.T) {
	r := newRecipe(t, "A PyTorch loop that can be preempted")
	r.provide("model.py")
	undisturbed := r.Dibs(0, "run", "--", "python", "resume.py").Stdout()
	harness.Equal(t, "the number of steps", strings.Count(undisturbed, "\n"), 200)
	harness.Must(t, os.Remove(r.Path("checkpoint.pt")))

	r.Write("pause", "")
	shell := r.Spawn(r.Command("sh", "-ec", r.script))
	r.Await("it is in the middle of a step", func() bool { return !harness.Exists(r.Path("pause")) })
	job := string(r.Card(0).Holders[0].Hold)
	saved := r.Dibs(0, "run", "--gpus", "2", "--", "python", "-c", "import torch; print(torch.load('checkpoint.pt')['step'])")
	harness.Equal(t, "the step that was saved before the card changed hands", saved.Stdout(), "30\n")
	shell.Exits(0)

	harness.Equal(t, "the attempt that finished", r.Show(job).Attempt, 2)
	first := r.Dibs(0, "logs", job, "--attempt", "1").Stdout()
	second := r.Dibs(0, "logs", job, "--attempt", "2").Stdout()
	harness.Equal(t, "the steps and losses of both attempts", first+second, undisturbed)
}
