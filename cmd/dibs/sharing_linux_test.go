package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// uses has the stand-in tool report processes on card 0, each with its memory in MiB.
func (b *box) uses(memory map[lease.Process]int) {
	apps, total := "", 3
	for p, amount := range memory {
		apps, total = apps+fmt.Sprintf("GPU-aaaa, %d, %d, /usr/bin/python3\n", p.PID, amount), total+amount
	}
	b.write("tools/apps", apps)
	b.write("tools/gpus", strings.Replace(twoCards, "GPU-aaaa, 24564, 3", fmt.Sprint("GPU-aaaa, 24564, ", total), 1))
}

func TestSharersFitTheCardAndOneWhoWantsAllOfItIsNotStarved(t *testing.T) {
	b := newProbedBox(t)
	b.hold("first", "--mem", "10G")
	b.submit("second", "--mem", "10g")
	equal(t, "the second sharer", fmt.Sprint(b.started("second").Cards, b.started("second").Beside), "atlas/0[first.started]")
	equal(t, "the room", *b.card(0).MemoryRoomMiB, 24564-3-20480)
	b.dibs(0, "check", "--gpu", "0", "--mem", "3G")
	b.dibs(0, "check", "--gpu", "0", "--lane", "first")
	b.dibs(exitNotNow, "check", "--gpu", "0", "--mem", "4G")
	b.dibs(exitNotNow, "run", "--gpu", "0", "--mem", "4G", "--no-wait", "--", "true").says("has room for 4081 MiB of the 4096 MiB asked for")
	b.dibs(exitUsage, "run", "--mem", "25G", "--", "true").says("24564 MiB")
	b.dibs(exitUsage, "submit", "--mem", "1T", "--", "true")
	b.dibs(exitUsage, "check", "--mem", "1T")
	b.dibs(exitFailed, "submit", "--id", "second", "--lane", "second", "--mem", "9G", "--", "job", b.jobs, "second").says("other flags")

	b.enqueue("whole", "--gpu", "0")
	b.enqueue("late", "--gpu", "0", "--mem", "1G").says("kept for lane whole")
	b.kill(b.coordinator())
	b.end("first")
	b.stillWaits("whole")
	b.stillWaits("late")
	equal(t, "the portion that is left", *b.card(0).Holders[0].MemoryMiB, 10240)
	b.end("second", "whole")
	b.startsAlone("whole")
	b.startsAlone("late")
}

func TestSharerThatGoesOverIsFlaggedAndToldAndNotKilled(t *testing.T) {
	b := newProbedBox(t)
	wrapper, job := b.hold("greedy", "--mem", "8G", "--gpu", "0")
	stranger := b.outsider("stranger").Process
	b.uses(map[lease.Process]int{job.Process: 6000, stranger: 4000})
	card := b.card(0)
	equal(t, "the use and the room", fmt.Sprint(*card.Holders[0].MemoryUsedMiB, *card.MemoryRoomMiB, card.Holders[0].OverMemory), fmt.Sprint("6000 MiB ", 24564-8192-4003, " MiB false"))

	b.uses(map[lease.Process]int{job.Process: 15000, stranger: 4000})
	contains(t, b.dibs(0, "status").stdout(), "OVER, at 15000 of 8192 MiB", "warning: lane greedy")
	b.dibs(exitNotNow, "run", "--gpu", "0", "--mem", "6G", "--no-wait", "--", "true")
	b.dibs(0, "run", "--gpu", "0", "--mem", "5G", "--no-wait", "--", "true")
	wrapper.says("this uses 15000 MiB of atlas/0, and declared 8192 MiB")
	b.end("greedy")
	wrapper.exits(0)
	last := b.history()[1]
	equal(t, "the history", fmt.Sprint(*last.MemoryUsedMiB, last.OverMemory), "15000 MiB true")
}

func TestWorkOfAForcedSharerKeepsTheCardFromOneWhoWantsAllOfIt(t *testing.T) {
	b := newProbedBox(t)
	_, forced := b.hold("forced", "--mem", "8G")
	wrapper, _ := b.hold("other", "--mem", "8G")
	b.uses(map[lease.Process]int{forced.Process: 6000})
	b.enqueue("whole", "--gpu", "0")
	b.status()
	// The probe in hand puts that work down to a hold, and no other comes.
	b.write("tools/hang", "")
	b.dibs(0, "release", string(forced.Hold), "--force", "--reason", "a mistake")
	b.end("other")
	wrapper.exits(0)
	b.stillWaits("whole")
}

func TestWorkByHandCountsInsideAReservedShare(t *testing.T) {
	b := newProbedBox(t)
	id := b.reserve("--for", "1h", "--mem", "12G", "--lane", "judge")
	b.uses(map[lease.Process]int{b.with("DIBS_HOLD=" + id).outsider("by-hand").Process: 11000})
	equal(t, "the room", *b.card(0).MemoryRoomMiB, 24564-3-12288)
	b.dibs(exitUsage, "run", "--mem", "1G", "--", "dibs", "run", "--mem", "2G", "--", "true").says("has only 1024 MiB")
}

func TestCardOfUnknownSizeIsGrantedWhole(t *testing.T) {
	b := newBox(t)
	wrapper, _ := b.hold("first", "--mem", "1G")
	wrapper.says("the size of atlas/0 is unknown")
	b.dibs(exitNotNow, "run", "--mem", "1G", "--no-wait", "--", "true")
	equal(t, "the portion and the room", fmt.Sprint(b.card(0).Holders[0].MemoryMiB, b.card(0).MemoryRoomMiB), "<nil> <nil>")
	for _, size := range []string{"8", "0G", "-1G", "lots", ""} {
		b.dibs(exitUsage, "run", "--mem", size, "--", "true").says("--mem")
	}
}

func TestShortRunsAndJobsUseCardsThatAreKeptAndWaitersGetEstimates(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	b.hold("long", "--timeout", "1h")
	b.enqueue("head", "--gpus", "2", "--timeout", "2h").says("expected to start within ")
	b.enqueue("open").says("is due in", "--timeout")
	b.dibs(exitNotNow, "run", "--timeout", "2h", "--no-wait", "--", "true")
	b.dibs(0, "run", "--timeout", "10m", "--no-wait", "--", "true")
	b.dibs(0, "wait", strings.TrimSpace(b.dibs(0, "submit", "--timeout", "10m", "--", "true").stdout()))

	b.submit("job")
	status := b.status()
	limit := *status.Cards[0].Holders[0].TimeLimit
	for i, after := range []time.Duration{0, 2 * time.Hour, 2 * time.Hour} {
		equal(t, "the error in the estimate of "+status.Queue[i].Lane, status.Queue[i].EstimatedStart.Sub(limit.Add(after)).Abs() <= time.Second, true)
	}
	equal(t, "the job's own estimate", b.show("job").EstimatedStart.Sub(limit).Round(time.Minute), 2*time.Hour)
	b.submit("unknown")
	equal(t, "the estimate behind those with no limit", b.show("unknown").EstimatedStart, nil)
	b.end("long")
	b.startsAlone("head")
}

func TestFairTurnsOutlastARestart(t *testing.T) {
	b := newBox(t, "DIBS_QUEUE_ORDER=fair")
	b.dibs(0, "run", "--lane", "heavy", "--", "true")
	b.dibs(0, "stop")
	b.hold("first")
	b.submit("heavy")
	b.submit("light")
	equal(t, "the queue", b.queue(), "light heavy")
	equal(t, "the first job listed", decode[protocol.Jobs](b.dibs(0, "jobs", "--json")).Jobs[0].Lane, "light")
	// Its time so far counts too.
	b.submit("again", "--lane", "first")
	b.submit("last")
	b.end("first", "heavy", "light", "again", "last")
	b.dibs(0, "wait", "again")
	b.dibs(0, "wait", "heavy")
	contains(t, b.order(), "first light last ")
}

func TestLimitHoldsAcrossBoxesThatGrantAtOnce(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_CARDS=2", "DIBS_LIMITS_LANE=sweep=1")
	atlas.dibs(exitUsage, "run", "--lane", "sweep", "--gpus", "2", "--box", "borg", "--", "true").says("limits.lane allows")
	_, gate := atlas.hold("gate", "--lane", "sweep")
	var wrappers []*process
	for i := range 8 {
		wrappers = append(wrappers, []*box{atlas, borg}[i%2].enqueue(fmt.Sprint("run", i), "--lane", "sweep").says("has 1 of the 1 card that limits.lane allows"))
	}
	contains(t, atlas.status().Queue[7].Reason, "limits.lane")
	borg.dibs(0, "run", "--no-wait", "--", "true")
	atlas.end("gate")
	atlas.awaitDeath(gate.Process)
	// Each end makes both boxes try to grant.
	for n := range wrappers {
		atlas.await("the next has started", func() bool { return len(strings.Fields(atlas.order())) > n+1 })
		name := strings.Fields(atlas.order())[n+1]
		equal(t, "the queue", len(borg.status().Queue), len(wrappers)-n-1)
		atlas.startsAlone(name)
		atlas.end(name)
	}
}
