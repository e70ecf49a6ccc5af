package cards

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// These tests are about what a call of nvidia-smi costs: on a box without persistence mode, and on one where somebody waits.

func slowDown(b *harness.Box, seconds string) {
	for _, kind := range []string{"--query-gpu", "--query-compute-apps", "-q"} {
		b.Write("tools/delay"+kind, seconds)
	}
}

func TestBoxWithoutPersistenceModeAnswersEveryCheck(t *testing.T) {
	b := harness.NewProbedBox(t)
	slowDown(b, "0.8")
	b.Computes("GPU-bbbb", b.Outsider("other").Process)
	for range 2 {
		b.Dibs(0, "check", "--gpu", "0")
	}
	status := b.Status()
	harness.Equal(t, "the states", status.Cards[0].State+" "+status.Cards[1].State, "free busy")
	harness.Contains(t, b.Dibs(0, "doctor").Stdout(), "persistence mode", "nvidia-smi -pm 1")
}

func TestBoxWhoseFirstCallTakesManySecondsHasAllItsCards(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Write("tools/delay--query-gpu", "9")
	b.Dibs(0, "run", "--gpus", "2", "--no-wait", "--", "true")
}

func TestSlowBoxIsWaitedForByTheOthers(t *testing.T) {
	b := harness.NewProbedBox(t, harness.LabTTL)
	slowDown(b, "1.3")
	b.Write("quick/nvidia-smi", harness.NvidiaSMI)
	b.Write("quick/gpus", strings.NewReplacer("aaaa", "cccc", "bbbb", "dddd").Replace(harness.TwoCards))
	b.Write("quick/apps", "")
	atlas := b.Sibling("atlas").Found()
	borg := b.Sibling("borg", "PATH="+b.Path("quick")+":"+b.Path("tools")).Join(atlas)
	atlas.Dibs(0, "check")
	outwait(b, "nothing")
	borg.Dibs(0, "check", "--box", "atlas")
	harness.Equal(t, "the quick box's own card", borg.Card(0).State, lease.CardFree)
	borg.Dibs(0, "run", "--gpu", "atlas/1", "--no-wait", "--", "true")
}

// newLoopingBox has a holder and a waiter for card 0, and returns once its loops serve the probes.
func newLoopingBox(t *testing.T) (b *harness.Box, next *harness.Process, loops []lease.Process) {
	t.Helper()
	b = harness.NewProbedBox(t)
	b.Write("tools/loop", "")
	_, first := b.Hold("first", "--gpu", "0")
	b.Computes("GPU-aaaa", first.Process)
	next = b.Enqueue("next", "--gpu", "0")
	calls, since := "", time.Now()
	b.Await("nvidia-smi has not been started for a while", func() bool {
		if now := b.Read("tools/calls"); now != calls {
			calls, since = now, time.Now()
		}
		return time.Since(since) > 3*time.Second
	})
	for _, word := range strings.Fields(b.Read("tools/loops")) {
		pid, _ := strconv.Atoi(word)
		if p, err := holder.Identify(lease.PID(pid)); err == nil {
			loops = append(loops, p)
		}
	}
	harness.Equal(t, "the number of loops", len(loops), 2)
	return b, next, loops
}

func TestLoopsServeAHandOffAndEndWhenNobodyWaits(t *testing.T) {
	b, _, loops := newLoopingBox(t)
	b.Write("tools/hang", "")
	b.End("first")
	b.StartsAlone("next")
	for _, loop := range loops {
		b.AwaitDeath(loop)
	}
}

func TestLoopsEndWithAKilledCoordinator(t *testing.T) {
	b, _, loops := newLoopingBox(t)
	b.Crash()
	for _, loop := range loops {
		b.AwaitDeath(loop)
	}
}

func TestStrangerIsSeenWhateverBecomesOfTheLoops(t *testing.T) {
	t.Parallel()
	signal := func(query string, sig syscall.Signal) func(*harness.Box, []lease.Process) {
		return func(b *harness.Box, loops []lease.Process) {
			for _, loop := range loops {
				if args, _ := os.ReadFile("/proc/" + strconv.Itoa(int(loop.PID)) + "/cmdline"); strings.Contains(string(args), query) {
					b.Signal(loop, sig)
				}
			}
		}
	}
	for name, fault := range map[string]func(*harness.Box, []lease.Process){
		"they keep time":                 func(*harness.Box, []lease.Process) {},
		"that for the cards hangs":       signal("--query-gpu", syscall.SIGSTOP),
		"that for the processes hangs":   signal("--query-compute-apps", syscall.SIGSTOP),
		"that for the processes is gone": signal("--query-compute-apps", syscall.SIGKILL),
	} {
		t.Run(name, func(t *testing.T) {
			b, next, loops := newLoopingBox(t)
			fault(b, loops)
			b.Write("tools/gpus", strings.Replace(harness.TwoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 503", 1))
			b.Write("tools/apps", "GPU-aaaa, 4194999, 500, python3\n")
			outwait(b, "next")
			b.End("first")
			next.Says("atlas/0 is busy")
			b.NotStarted("next")
		})
	}
}
