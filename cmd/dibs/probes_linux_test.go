package main

import (
	"os"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

// These tests are about how old a probe's facts are, and whose the processes in it are.

// stall has the next calls that begin with kind read their facts at once, and answer only after resume. It returns when one is under way.
func (b *box) stall(kind string, cause func()) (resume func()) {
	b.t.Helper()
	b.write("tools/stall"+kind, "")
	cause()
	b.await("the tool is stalled", func() bool { return exists(b.path("tools/stalled")) })
	return func() { must(b.t, os.Remove(b.path("tools/stall"+kind))) }
}

// outwait lets a probe get older than any grant allows.
func (b *box) outwait(name string) {
	b.throughout(2*lease.ProbeLife, func() { b.notStarted(name) })
}

func TestStrangerWhoComesDuringASlowCallIsSeenBeforeTheGrant(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"-q", "--query-compute-apps"} {
		t.Run(kind, func(t *testing.T) {
			b := newProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
			// Work on the other card is what makes a probe ask for details.
			b.computes("GPU-bbbb", b.outsider("other").Process)
			var next *process
			resume := b.stall(kind, func() { next = b.run("next", "--gpu", "0") })
			b.computes("GPU-aaaa", b.outsider("stranger").Process)
			b.outwait("next")
			resume()
			next.says("atlas/0 is busy")
			b.notStarted("next")
			b.write("tools/apps", "")
			b.started("next")
		})
	}
}

func TestBoxWhoseToolIsAlwaysSlowStillGrants(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"-q", "--query-gpu"} {
		t.Run(kind, func(t *testing.T) {
			b := newProbedBox(t)
			b.write("tools/delay"+kind, "2.2")
			b.computes("GPU-bbbb", b.outsider("other").Process)
			b.dibs(0, "run", "--no-wait", "--", "true")
		})
	}
}

func TestHandOffDoesNotGoByAnOldProbe(t *testing.T) {
	b := newProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
	first, _ := b.hold("first", "--gpu", "0")
	next := b.enqueue("next", "--gpu", "0")
	resume := b.stall("--query-compute-apps", func() {})
	b.computes("GPU-aaaa", b.outsider("stranger").Process)
	b.outwait("next")
	b.end("first")
	first.exits(0)
	resume()
	next.says("atlas/0 is busy")
	b.notStarted("next")
}

func TestHandOffDoesNotExcuseAProcessThatOutlivesTheHoldItWasPutDownTo(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(b *box, first jobFacts) jobFacts{
		"it has the variable, as in a tmux server": func(b *box, first jobFacts) jobFacts {
			return b.with("DIBS_HOLD=" + string(first.Hold)).outsider("stray")
		},
		"it was granted the other card": func(b *box, _ jobFacts) jobFacts {
			_, stray := b.hold("stray", "--gpu", "1")
			return stray
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newProbedBox(t)
			_, first := b.hold("first", "--gpu", "0")
			b.computes("GPU-aaaa", start(b, first).Process)
			next := b.enqueue("next", "--gpu", "0")
			equal(t, "idle", b.card(0).Idle, false)
			b.end("first")
			next.says("atlas/0 is busy")
			b.notStarted("next")
		})
	}
}

func TestMostlyFullCardIsBusyThoughItsOnlyListedProcessIsTheDesktop(t *testing.T) {
	b := newProbedBox(t)
	b.write("tools/apps", "GPU-aaaa, 25, [N/A], /Xwayland\nGPU-bbbb, 25, [N/A], /Xwayland\n")
	b.write("tools/gpus", strings.NewReplacer("aaaa, 24564, 3,", "aaaa, 24564, 22000,", "bbbb, 24564, 3,", "bbbb, 24564, 5200,").Replace(twoCards))
	b.dibs(exitNotNow, "run", "--gpu", "0", "--no-wait", "--", "true").says("22000 MiB in use")
	b.dibs(0, "run", "--gpu", "1", "--no-wait", "--", "true")
}
