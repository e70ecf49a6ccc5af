package cards

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// uses has the stand-in tool report processes on card 0, each with its memory in MiB.
func uses(b *harness.Box, memory map[lease.Process]int) {
	apps, total := "", 3
	for p, amount := range memory {
		apps, total = apps+fmt.Sprintf("GPU-aaaa, %d, %d, /usr/bin/python3\n", p.PID, amount), total+amount
	}
	b.Write("tools/apps", apps)
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "GPU-aaaa, 24564, 3", fmt.Sprint("GPU-aaaa, 24564, ", total), 1))
}

func TestSharersFitTheCardAndOneWhoWantsAllOfItIsNotStarved(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Hold("first", "--mem", "10G")
	b.Submit("second", "--mem", "10g")
	harness.Equal(t, "the second sharer", fmt.Sprint(b.Started("second").Cards, b.Started("second").Beside), "atlas/0[first.started]")
	harness.Equal(t, "the room", *b.Card(0).MemoryRoomMiB, 24564-3-20480)
	b.Dibs(0, "check", "--gpu", "0", "--mem", "3G")
	b.Dibs(0, "check", "--gpu", "0", "--lane", "first")
	b.Dibs(harness.ExitNotNow, "check", "--gpu", "0", "--mem", "4G")
	b.Dibs(harness.ExitNotNow, "run", "--gpu", "0", "--mem", "4G", "--no-wait", "--", "true").Says("has room for 4081 MiB of the 4096 MiB asked for")
	b.Dibs(harness.ExitUsage, "run", "--mem", "25G", "--", "true").Says("24564 MiB")
	b.Dibs(harness.ExitUsage, "submit", "--mem", "1T", "--", "true")
	b.Dibs(harness.ExitUsage, "check", "--mem", "1T")
	b.Dibs(harness.ExitFailed, "submit", "--id", "second", "--lane", "second", "--mem", "9G", "--", "job", b.Jobs, "second").Says("other flags")

	b.Enqueue("whole", "--gpu", "0")
	b.Enqueue("late", "--gpu", "0", "--mem", "1G").Says("kept for lane whole")
	b.Kill(b.Coordinator())
	b.End("first")
	b.StillWaits("whole")
	b.StillWaits("late")
	harness.Equal(t, "the portion that is left", *b.Card(0).Holders[0].MemoryMiB, 10240)
	b.End("second", "whole")
	b.StartsAlone("whole")
	b.StartsAlone("late")
}

func TestSharerThatGoesOverIsFlaggedAndToldAndNotKilled(t *testing.T) {
	b := harness.NewProbedBox(t)
	wrapper, job := b.Hold("greedy", "--mem", "8G", "--gpu", "0")
	stranger := b.Outsider("stranger").Process
	uses(b, map[lease.Process]int{job.Process: 6000, stranger: 4000})
	card := b.Card(0)
	harness.Equal(t, "the use and the room", fmt.Sprint(*card.Holders[0].MemoryUsedMiB, *card.MemoryRoomMiB, card.Holders[0].OverMemory), fmt.Sprint("6000 MiB ", 24564-8192-4003, " MiB false"))

	uses(b, map[lease.Process]int{job.Process: 15000, stranger: 4000})
	harness.Contains(t, b.Dibs(0, "status").Prose(), "OVER, at 15000 of 8192 MiB", "warning: lane greedy")
	b.Dibs(harness.ExitNotNow, "run", "--gpu", "0", "--mem", "6G", "--no-wait", "--", "true")
	b.Dibs(0, "run", "--gpu", "0", "--mem", "5G", "--no-wait", "--", "true")
	wrapper.Says("this uses 15000 MiB of atlas/0, and declared 8192 MiB")
	b.End("greedy")
	wrapper.Exits(0)
	last := b.History()[1]
	harness.Equal(t, "the history", fmt.Sprint(*last.MemoryUsedMiB, last.OverMemory), "15000 MiB true")
}

func TestWorkOfAForcedSharerKeepsTheCardFromOneWhoWantsAllOfIt(t *testing.T) {
	b := harness.NewProbedBox(t)
	_, forced := b.Hold("forced", "--mem", "8G")
	wrapper, _ := b.Hold("other", "--mem", "8G")
	uses(b, map[lease.Process]int{forced.Process: 6000})
	b.Enqueue("whole", "--gpu", "0")
	b.Status()
	// The probe in hand puts that work down to a hold, and no other comes.
	b.Write("tools/hang", "")
	b.Dibs(0, "release", string(forced.Hold), "--force", "--reason", "a mistake")
	b.End("other")
	wrapper.Exits(0)
	b.StillWaits("whole")
}

func TestWorkByHandCountsInsideAReservedShare(t *testing.T) {
	b := harness.NewProbedBox(t)
	id := b.Reserve("--for", "1h", "--mem", "12G", "--lane", "judge")
	uses(b, map[lease.Process]int{b.With("DIBS_HOLD=" + id).Outsider("by-hand").Process: 11000})
	harness.Equal(t, "the room", *b.Card(0).MemoryRoomMiB, 24564-3-12288)
	b.Dibs(harness.ExitUsage, "run", "--mem", "1G", "--", "dibs", "run", "--mem", "2G", "--", "true").Says("has only 1024 MiB")
}

func TestCardOfUnknownSizeIsGrantedWhole(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, _ := b.Hold("first", "--mem", "1G")
	wrapper.Says("the size of atlas/0 is unknown")
	b.Dibs(harness.ExitNotNow, "run", "--mem", "1G", "--no-wait", "--", "true")
	harness.Equal(t, "the portion and the room", fmt.Sprint(b.Card(0).Holders[0].MemoryMiB, b.Card(0).MemoryRoomMiB), "<nil> <nil>")
	for _, size := range []string{"8", "0G", "-1G", "lots", ""} {
		b.Dibs(harness.ExitUsage, "run", "--mem", size, "--", "true").Says("--mem")
	}
}

func TestShortRunsAndJobsUseCardsThatAreKeptAndWaitersGetEstimates(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Hold("long", "--timeout", "1h")
	b.Enqueue("head", "--gpus", "2", "--timeout", "2h").Says("expected to start within ")
	b.Enqueue("open").Says("is due in", "--timeout")
	b.Dibs(harness.ExitNotNow, "run", "--timeout", "2h", "--no-wait", "--", "true")
	b.Dibs(0, "run", "--timeout", "10m", "--no-wait", "--", "true")
	b.Dibs(0, "wait", strings.TrimSpace(b.Dibs(0, "submit", "--timeout", "10m", "--", "true").Stdout()))

	b.Submit("job")
	status := b.Status()
	limit := *status.Cards[0].Holders[0].TimeLimit
	for i, after := range []time.Duration{0, 2 * time.Hour, 2 * time.Hour} {
		harness.Equal(t, "the error in the estimate of "+status.Queue[i].Lane, status.Queue[i].EstimatedStart.Sub(limit.Add(after)).Abs() <= time.Second, true)
	}
	harness.Equal(t, "the job's own estimate", b.Show("job").EstimatedStart.Sub(limit).Round(time.Minute), 2*time.Hour)
	b.Submit("unknown")
	harness.Equal(t, "the estimate behind those with no limit", b.Show("unknown").EstimatedStart, nil)
	b.End("long")
	b.StartsAlone("head")
}

func TestFairTurnsOutlastARestart(t *testing.T) {
	b := harness.NewBox(t, "DIBS_QUEUE_ORDER=fair")
	b.Dibs(0, "run", "--lane", "heavy", "--", "true")
	b.Dibs(0, "stop")
	b.Hold("first")
	b.Submit("heavy")
	b.Submit("light")
	harness.Equal(t, "the queue", b.Queue(), "light heavy")
	harness.Equal(t, "the first job listed", harness.Decode[protocol.Jobs](b.Dibs(0, "jobs", "--json")).Jobs[0].Lane, "light")
	// Its time so far counts too.
	b.Submit("again", "--lane", "first")
	b.Submit("last")
	b.End("first", "heavy", "light", "again", "last")
	b.Dibs(0, "wait", "again")
	b.Dibs(0, "wait", "heavy")
	harness.Contains(t, b.Order(), "first light last ")
}

func TestLimitHoldsAcrossBoxesThatGrantAtOnce(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_CARDS=2", "DIBS_LIMITS_LANE=sweep=1")
	atlas.Dibs(harness.ExitUsage, "run", "--lane", "sweep", "--gpus", "2", "--box", "borg", "--", "true").Says("limits.lane allows")
	_, gate := atlas.Hold("gate", "--lane", "sweep")
	var wrappers []*harness.Process
	for i := range 8 {
		wrappers = append(wrappers, []*harness.Box{atlas, borg}[i%2].Enqueue(fmt.Sprint("run", i), "--lane", "sweep").Says("has 1 of the 1 card that limits.lane allows"))
	}
	harness.Contains(t, atlas.Status().Queue[7].Reason, "limits.lane")
	borg.Dibs(0, "run", "--no-wait", "--", "true")
	atlas.End("gate")
	atlas.AwaitDeath(gate.Process)
	// Each end makes both boxes try to grant.
	for n := range wrappers {
		atlas.Await("the next has started", func() bool { return len(strings.Fields(atlas.Order())) > n+1 })
		name := strings.Fields(atlas.Order())[n+1]
		harness.Equal(t, "the queue", len(borg.Status().Queue), len(wrappers)-n-1)
		atlas.StartsAlone(name)
		atlas.End(name)
	}
}
