//go:build recipes

package recipes

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	kernelHeading = "A Jupyter kernel"
	showCard      = `cell("import os; print('card', os.environ['CUDA_VISIBLE_DEVICES'])")`
)

// notebook installs the kernel, and has testdata/notebook.py follow orders with it.
func (r recipe) notebook(orders ...string) *harness.Process {
	r.T.Helper()
	r.provide("notebook.py")
	r.Sh(r.script)
	return r.Spawn(r.Command(append([]string{r.Path("bin/python"), "notebook.py"}, orders...)...))
}

// pausedAt returns the hold on the second card, once the notebook has come to a pause.
func (r recipe) pausedAt(notebook *harness.Process, name string) lease.HoldID {
	r.T.Helper()
	r.Await("the notebook is at "+name, func() bool { return strings.HasSuffix(notebook.Stdout(), name+"\n") })
	holders := r.Card(1).Holders
	harness.Equal(r.T, "the number of holders", len(holders), 1)
	harness.Equal(r.T, "the holder's lane", holders[0].Lane, "notebook")
	return holders[0].Hold
}

func TestKernelHoldsACardThroughAnInterruptAndARestart(t *testing.T) {
	r := newRecipe(t, kernelHeading)
	r.Hold("other", "--gpu", "0")
	notebook := r.notebook(
		showCard, `cell("x = 42")`, `pause("started")`,
		`interrupted("import time\nprint('working')\nwhile True: time.sleep(0.01)")`, `cell("print(x)")`, `pause("interrupted")`,
		`manager.restart_kernel()`, showCard, `cell("print(x)")`, `pause("restarted")`,
		`manager.restart_kernel(now=True)`, showCard, `pause("killed")`,
	)
	first := r.pausedAt(notebook, "started")
	r.Write("started", "")
	harness.Equal(t, "the hold after an interrupt", r.pausedAt(notebook, "interrupted"), first)
	r.Write("interrupted", "")
	harness.Equal(t, "whether a restart keeps the hold", r.pausedAt(notebook, "restarted") == first, false)
	r.Write("restarted", "")
	r.pausedAt(notebook, "killed")
	r.Write("killed", "")
	notebook.Exits(0)
	harness.Equal(t, "what the cells printed", notebook.Stdout(), "card 1\nstarted\nworking\nKeyboardInterrupt\n42\ninterrupted\ncard 1\nNameError\nrestarted\ncard 1\nkilled\n")
	r.AwaitState(1, lease.CardFree)
}

func TestKernelSaysWhyItGetsNoCard(t *testing.T) {
	r := newRecipe(t, kernelHeading)
	r.Hold("other", "--gpus", "2")
	notebook := r.notebook("await_exit()").Exits(0)
	harness.Equal(t, "how the kernel ended", notebook.Stdout(), "exit code 75\n")
	notebook.Says("lane other")
	harness.Equal(t, "the queue", r.Queue(), "")
}

func TestKernelRunsInsideAReservation(t *testing.T) {
	r := newRecipe(t, kernelHeading)
	r.Hold("other", "--gpu", "0")
	r.Reserve("--lane", "notebook", "--for", "4h")
	r.Enqueue("next")
	notebook := r.notebook(showCard, "manager.restart_kernel()", showCard).Exits(0)
	harness.Equal(t, "what the cells printed", notebook.Stdout(), "card 1\ncard 1\n")
	r.StillWaits("next")
}

func TestIdleKernelGivesItsCardBack(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Utilizes(0, 0)
	mkdir, err := exec.LookPath("mkdir")
	harness.Must(t, err)
	harness.Must(t, os.Symlink(mkdir, b.Path("tools/mkdir")))
	r := recipeOn(b, kernelHeading)
	r.script = strings.Replace(r.script, `"1h"`, `"5s"`, 1)
	notebook := r.notebook(showCard, "await_exit()").Exits(0)
	harness.Contains(t, notebook.Stdout(), "card 0\n")
	notebook.Says("--idle-timeout", "dibs has ended the command")
	r.AwaitState(0, lease.CardFree)
}
