package cards

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// spin takes a fifth of a core or so, in children that come and go between two samples.
const spin = `while sleep 0.1; do /bin/sh -c 'i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done'; done`

// twoSamples is longer than a hold takes to be seen idle.
const twoSamples = 12 * time.Second

func quietBox(t *testing.T) *harness.Box {
	t.Helper()
	b := harness.NewProbedBox(t)
	b.Utilizes(0, 0)
	return b
}

// sleepOnBoth holds both cards with a process that does nothing.
func sleepOnBoth(b *harness.Box) {
	b.Start("run", "--gpus", "2", "--", "sleep", "600")
	b.AwaitState(0, lease.CardHeld)
}

// idleSince is of the first holder of a card, or zero. Asking makes a probe.
func idleSince(b *harness.Box, card int) time.Time {
	time.Sleep(200 * time.Millisecond)
	if since := b.Card(card).Holders[0].IdleSince; since != nil {
		return *since
	}
	return time.Time{}
}

func awaitIdle(b *harness.Box, card int) (since time.Time) {
	b.T.Helper()
	b.Await("the hold is idle", func() bool {
		since = idleSince(b, card)
		return !since.IsZero()
	})
	return since
}

func awaitReset(b *harness.Box, since time.Time) {
	b.T.Helper()
	b.Await("the hold's idleness has ended", func() bool { return !idleSince(b, 0).Equal(since) })
}

func TestASleepingHolderIsShownIdle(t *testing.T) {
	b := quietBox(t)
	sleepOnBoth(b)
	b.Computes("GPU-aaaa", lease.Process{PID: *b.Card(0).Holders[0].PID})
	since := awaitIdle(b, 0)
	harness.Contains(t, b.Dibs(0, "status").Stdout(), "UTIL", " 0% ", "idle for ")
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("idle for ")
	usage := harness.Decode[protocol.Usage](b.Dibs(0, "report", "--json"))
	harness.Equal(t, "that most of its time is idle", *usage.Total.IdleHours > 0.6**usage.Total.WatchedHours, true)

	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "24564, 3,", "24564, 7,", 1))
	b.Await("the memory has drifted", func() bool { return *b.Card(0).MemoryUsedMiB == 7 })
	harness.Equal(t, "since when it is idle", idleSince(b, 0), since)
}

func TestWhatEndsIdleness(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*harness.Box){
		"work on one card of two":        func(b *harness.Box) { b.Utilizes(0, 1) },
		"a card that cannot be measured": func(b *harness.Box) { b.Utilizes(0) },
		"a fault":                        func(b *harness.Box) { b.Write("tools/error", "Failed to initialize NVML") },
		"a restart":                      (*harness.Box).Crash,
		"a new process": func(b *harness.Box) {
			b.Computes("GPU-bbbb", lease.Process{PID: *b.Card(0).Holders[0].PID})
		},
		"more memory": func(b *harness.Box) {
			b.Write("tools/gpus", strings.Replace(harness.TwoCards, "bbbb, 24564, 3,", "bbbb, 24564, 60,", 1))
		},
		"a gap in the probes": func(b *harness.Box) {
			coordinator := b.Coordinator()
			b.Signal(coordinator, syscall.SIGSTOP)
			time.Sleep(16 * time.Second)
			b.Signal(coordinator, syscall.SIGCONT)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := quietBox(t)
			sleepOnBoth(b)
			since := awaitIdle(b, 0)
			disturb(b)
			awaitReset(b, since)
		})
	}
}

func TestWorkOnTheCPUIsNotIdle(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*harness.Box){
		"a run": func(b *harness.Box) { b.Start("run", "--gpu", "0", "--", "/bin/sh", "-c", spin) },
		"a job": func(b *harness.Box) { b.Dibs(0, "submit", "--gpu", "0", "--", "/bin/sh", "-c", spin) },
		"an adopted process": func(b *harness.Box) {
			b.Reserve("--gpu", "0", "--pid", fmt.Sprint(b.Spawn(b.Command("/bin/sh", "-c", spin)).Identity.PID))
		},
		"a process with a reservation's variable": func(b *harness.Box) {
			id := b.Reserve("--gpu", "0", "--for", "1h")
			b.Spawn(b.With("DIBS_HOLD="+id).Command("/bin/sh", "-c", spin))
		},
		"a process on a reserved card": func(b *harness.Box) {
			b.Reserve("--gpu", "0", "--for", "1h")
			b.Computes("GPU-aaaa", b.Spawn(b.Command("/bin/sh", "-c", spin)).Identity)
		},
		"a hidden process on a reserved card": func(b *harness.Box) {
			b.Reserve("--gpu", "0", "--for", "1h")
			b.Computes("GPU-aaaa", lease.Process{PID: 1 << 30})
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := quietBox(t)
			start(b)
			b.AwaitState(0, lease.CardHeld)
			// A later hold that is idle shows that there has been time enough.
			b.Reserve("--gpu", "1", "--for", "1h", "--lane", "control")
			awaitIdle(b, 1)
			harness.Equal(t, "since when it is idle", idleSince(b, 0), time.Time{})
		})
	}
}

func TestAPhaseOnTheCPUEndsIdleness(t *testing.T) {
	b := quietBox(t)
	b.Dibs(0, "submit", "--gpu", "0", "--", "/bin/sh", "-c", `until [ -e "$0" ]; do sleep 0.5; done; `+spin, b.Path("phase"))
	b.AwaitState(0, lease.CardHeld)
	b.Reserve("--gpu", "1", "--pid", fmt.Sprint(b.Spawn(b.Command("sleep", "600")).Identity.PID))
	since := awaitIdle(b, 0)
	awaitIdle(b, 1)
	b.Write("phase", "")
	awaitReset(b, since)
}

func TestARunInsideEndsAReservationsIdleness(t *testing.T) {
	b := quietBox(t)
	b.Reserve("--gpu", "0", "--for", "1h")
	since := awaitIdle(b, 0)
	b.Dibs(0, "run", "--gpu", "0", "--", "true")
	harness.Equal(t, "that it is idle as before", idleSince(b, 0).Equal(since), false)
}

func TestIdlenessInALab(t *testing.T) {
	base := harness.NewProbedBox(t)
	base.Utilizes(0, 0)
	atlas := base.Sibling("atlas").Found()
	borg := base.Sibling("borg", "DIBS_CARDS=1").Join(atlas)
	borg.Start("run", "--gpu", "atlas/1", "--", "sleep", "600")
	atlas.AwaitCard("atlas/1", lease.CardHeld)
	atlas.Reserve("--gpu", "0", "--for", "1h")
	since := awaitIdle(atlas, 0)
	atlas.Throughout(twoSamples, func() { harness.Equal(t, "the idleness of a holder on another box", idleSince(atlas, 1), time.Time{}) })

	// The claim is saved once a minute.
	borg.Await("borg sees it", func() bool {
		time.Sleep(time.Second)
		return borg.Sees("atlas/0").Holders[0].IdleSince != nil
	})
	harness.Equal(t, "since when it is idle", *borg.Sees("atlas/0").Holders[0].IdleSince, since)
	base.Utilizes(35, 0)
	resumed := time.Now()
	borg.Await("borg sees the work", func() bool {
		card := borg.Sees("atlas/0")
		return card.Utilization != nil && *card.Utilization == 35 && card.Holders[0].IdleSince == nil
	})
	harness.Equal(t, "that this did not wait for the next save", time.Since(resumed) < 30*time.Second, true)
}
