package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// These tests are about what a call of nvidia-smi costs: on a box without persistence mode, and on one where somebody waits.

func (b *box) slowDown(seconds string) {
	for _, kind := range []string{"--query-gpu", "--query-compute-apps", "-q"} {
		b.write("tools/delay"+kind, seconds)
	}
}

func TestBoxWithoutPersistenceModeAnswersEveryCheck(t *testing.T) {
	b := newProbedBox(t)
	b.slowDown("0.8")
	b.computes("GPU-bbbb", b.outsider("other").Process)
	for range 2 {
		b.dibs(0, "check", "--gpu", "0")
	}
	status := b.status()
	equal(t, "the states", status.Cards[0].State+" "+status.Cards[1].State, "free busy")
	contains(t, b.dibs(0, "doctor").stdout(), "persistence mode", "nvidia-smi -pm 1")
}

func TestBoxWhoseFirstCallTakesManySecondsHasAllItsCards(t *testing.T) {
	b := newProbedBox(t)
	b.write("tools/delay--query-gpu", "9")
	b.dibs(0, "run", "--gpus", "2", "--no-wait", "--", "true")
}

func TestSlowBoxIsWaitedForByTheOthers(t *testing.T) {
	b := newProbedBox(t, labTTL)
	b.slowDown("1.3")
	b.write("quick/nvidia-smi", nvidiaSMI)
	b.write("quick/gpus", strings.NewReplacer("aaaa", "cccc", "bbbb", "dddd").Replace(twoCards))
	b.write("quick/apps", "")
	atlas := b.sibling("atlas").found()
	borg := b.sibling("borg", "PATH="+b.path("quick")+":"+b.path("tools")).join(atlas)
	atlas.dibs(0, "check")
	b.outwait("nothing")
	borg.dibs(0, "check", "--box", "atlas")
	equal(t, "the quick box's own card", borg.card(0).State, lease.CardFree)
	borg.dibs(0, "run", "--gpu", "atlas/1", "--no-wait", "--", "true")
}

// newLoopingBox has a holder and a waiter for card 0, and returns once its loops serve the probes.
func newLoopingBox(t *testing.T) (b *box, next *process, loops []lease.Process) {
	t.Helper()
	b = newProbedBox(t)
	b.write("tools/loop", "")
	_, first := b.hold("first", "--gpu", "0")
	b.computes("GPU-aaaa", first.Process)
	next = b.enqueue("next", "--gpu", "0")
	calls, since := "", time.Now()
	b.await("nvidia-smi has not been started for a while", func() bool {
		if now := b.read("tools/calls"); now != calls {
			calls, since = now, time.Now()
		}
		return time.Since(since) > 3*time.Second
	})
	for _, word := range strings.Fields(b.read("tools/loops")) {
		pid, _ := strconv.Atoi(word)
		if p, err := holder.Identify(lease.PID(pid)); err == nil {
			loops = append(loops, p)
		}
	}
	equal(t, "the number of loops", len(loops), 2)
	return b, next, loops
}

func TestLoopsServeAHandOffAndEndWhenNobodyWaits(t *testing.T) {
	b, _, loops := newLoopingBox(t)
	b.write("tools/hang", "")
	b.end("first")
	b.startsAlone("next")
	for _, loop := range loops {
		b.awaitDeath(loop)
	}
}

func TestLoopsEndWithAKilledCoordinator(t *testing.T) {
	b, _, loops := newLoopingBox(t)
	b.crash()
	for _, loop := range loops {
		b.awaitDeath(loop)
	}
}

func TestStrangerIsSeenWhateverBecomesOfTheLoops(t *testing.T) {
	t.Parallel()
	signal := func(query string, sig syscall.Signal) func(*box, []lease.Process) {
		return func(b *box, loops []lease.Process) {
			for _, loop := range loops {
				if args, _ := os.ReadFile("/proc/" + strconv.Itoa(int(loop.PID)) + "/cmdline"); strings.Contains(string(args), query) {
					b.signal(loop, sig)
				}
			}
		}
	}
	for name, fault := range map[string]func(*box, []lease.Process){
		"they keep time":                 func(*box, []lease.Process) {},
		"that for the cards hangs":       signal("--query-gpu", syscall.SIGSTOP),
		"that for the processes hangs":   signal("--query-compute-apps", syscall.SIGSTOP),
		"that for the processes is gone": signal("--query-compute-apps", syscall.SIGKILL),
	} {
		t.Run(name, func(t *testing.T) {
			b, next, loops := newLoopingBox(t)
			fault(b, loops)
			b.write("tools/gpus", strings.Replace(twoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 503", 1))
			b.write("tools/apps", "GPU-aaaa, 4194999, 500, python3\n")
			b.outwait("next")
			b.end("first")
			next.says("atlas/0 is busy")
			b.notStarted("next")
		})
	}
}
