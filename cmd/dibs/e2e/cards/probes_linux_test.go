package cards

import (
	"os"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// These tests are about how old a probe's facts are, and whose the processes in it are.

// stall has the next calls that begin with kind read their facts at once, and answer only after resume. It returns when one is under way.
func stall(b *harness.Box, kind string, cause func()) (resume func()) {
	b.T.Helper()
	b.Write("tools/stall"+kind, "")
	cause()
	b.Await("the tool is stalled", func() bool { return harness.Exists(b.Path("tools/stalled")) })
	return func() { harness.Must(b.T, os.Remove(b.Path("tools/stall"+kind))) }
}

// outwait lets a probe get older than any grant allows.
func outwait(b *harness.Box, name string) {
	b.Throughout(2*lease.ProbeLife, func() { b.NotStarted(name) })
}

func TestStrangerWhoComesDuringASlowCallIsSeenBeforeTheGrant(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"-q", "--query-compute-apps"} {
		t.Run(kind, func(t *testing.T) {
			b := harness.NewProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
			// Work on the other card is what makes a probe ask for details.
			b.Computes("GPU-bbbb", b.Outsider("other").Process)
			var next *harness.Process
			resume := stall(b, kind, func() { next = b.Run("next", "--gpu", "0") })
			b.Computes("GPU-aaaa", b.Outsider("stranger").Process)
			outwait(b, "next")
			resume()
			next.Says("atlas/0 is busy")
			b.NotStarted("next")
			b.Write("tools/apps", "")
			b.Started("next")
		})
	}
}

func TestBoxWhoseToolIsAlwaysSlowStillGrants(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"-q", "--query-gpu"} {
		t.Run(kind, func(t *testing.T) {
			b := harness.NewProbedBox(t)
			b.Write("tools/delay"+kind, "2.2")
			b.Computes("GPU-bbbb", b.Outsider("other").Process)
			b.Dibs(0, "run", "--no-wait", "--", "true")
		})
	}
}

func TestHandOffDoesNotGoByAnOldProbe(t *testing.T) {
	b := harness.NewProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
	first, _ := b.Hold("first", "--gpu", "0")
	next := b.Enqueue("next", "--gpu", "0")
	resume := stall(b, "--query-compute-apps", func() {})
	b.Computes("GPU-aaaa", b.Outsider("stranger").Process)
	outwait(b, "next")
	b.End("first")
	first.Exits(0)
	resume()
	next.Says("atlas/0 is busy")
	b.NotStarted("next")
}

func TestHandOffDoesNotExcuseAProcessThatOutlivesTheHoldItWasPutDownTo(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(b *harness.Box, first harness.JobFacts) harness.JobFacts{
		"it has the variable, as in a tmux server": func(b *harness.Box, first harness.JobFacts) harness.JobFacts {
			return b.With("DIBS_HOLD=" + string(first.Hold)).Outsider("stray")
		},
		"it was granted the other card": func(b *harness.Box, _ harness.JobFacts) harness.JobFacts {
			_, stray := b.Hold("stray", "--gpu", "1")
			return stray
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewProbedBox(t)
			_, first := b.Hold("first", "--gpu", "0")
			b.Computes("GPU-aaaa", start(b, first).Process)
			next := b.Enqueue("next", "--gpu", "0")
			harness.Equal(t, "idle", b.Card(0).Idle, false)
			b.End("first")
			next.Says("atlas/0 is busy")
			b.NotStarted("next")
		})
	}
}

func TestMostlyFullCardIsBusyThoughItsOnlyListedProcessIsTheDesktop(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Write("tools/apps", "GPU-aaaa, 25, [N/A], /Xwayland\nGPU-bbbb, 25, [N/A], /Xwayland\n")
	b.Write("tools/gpus", strings.NewReplacer("aaaa, 24564, 3,", "aaaa, 24564, 22000,", "bbbb, 24564, 3,", "bbbb, 24564, 5200,").Replace(harness.TwoCards))
	b.Dibs(harness.ExitNotNow, "run", "--gpu", "0", "--no-wait", "--", "true").Says("22000 MiB in use")
	b.Dibs(0, "run", "--gpu", "1", "--no-wait", "--", "true")
}
