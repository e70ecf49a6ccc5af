//go:build linux || (windows && wine)

package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// submit queues a job under its name as lane and key. flags are as for run.
func (b *box) submit(name string, flags ...string) string {
	b.t.Helper()
	var jobFlags []string
	if i := slices.Index(flags, "--"); i >= 0 {
		flags, jobFlags = flags[:i], flags[i+1:]
	}
	return strings.TrimSpace(b.dibs(0, slices.Concat([]string{"submit", "--id", name, "--lane", name}, flags, []string{"--", cmp.Or(b.program, "job"), b.jobs, name}, jobFlags)...).stdout())
}

func (b *box) show(job string) protocol.Job {
	b.t.Helper()
	return decode[protocol.Job](b.dibs(0, "show", job, "--json"))
}

func (b *box) awaitJob(name string, state lease.JobState) (job protocol.Job) {
	b.t.Helper()
	b.await(fmt.Sprintf("job %s is %s", name, state), func() bool {
		job = b.show(name)
		return job.State == state || job.State.Finished()
	})
	equal(b.t, fmt.Sprintf("the state of %s (%s)", name, job.Reason), job.State, state)
	return job
}

func TestKeeperOutlivesTheCoordinatorAndKeepsTheResult(t *testing.T) {
	b := newBox(t)
	b.submit("long", "--", "-say", "done", "-exit", "7")
	b.started("long")
	waiter, follower := b.start("wait", "long"), b.start("logs", "-f", "long")
	b.kill(b.coordinator())
	equal(t, "the verdict", *b.show("long").Verdict, lease.Alive)
	b.end("long")
	waiter.exits(7)
	equal(t, "the log", follower.exits(0).stdout(), "done\n")

	// This one ends while nothing runs, and the box then reboots.
	b.submit("unseen")
	job := b.started("unseen")
	b.kill(b.coordinator())
	b.end("unseen")
	b.awaitDeath(job.Parent)
	must(t, os.RemoveAll(b.home+"/run"))
	b.dibs(0, "wait", "unseen")
	equal(t, "the order", b.order(), "long unseen")
}

func TestJobWhoseKeeperIsKilledKeepsItsCardAndIsThenLost(t *testing.T) {
	b := newBox(t)
	b.submit("orphan")
	b.submit("next")
	b.kill(b.started("orphan").Parent)
	b.stillWaits("next")
	equal(t, "the state", b.show("orphan").State, lease.Running)
	b.end("orphan")
	b.dibs(exitFailed, "wait", "orphan").says("is lost", "left no result")
	b.startsAlone("next")
	equal(t, "the order", b.order(), "orphan next")
}

func TestCancelEndsTheWholeTree(t *testing.T) {
	b := newBox(t, "DIBS_KILL_GRACE=200ms")
	for _, name := range []string{"kept", "keeperless"} {
		b.submit(name, "--", "-stubborn", "-child", "setsid")
		job, child := b.started(name), b.started(name+"-child")
		if name == "keeperless" {
			b.kill(job.Parent)
		}
		b.dibs(0, "cancel", name)
		b.awaitJob(name, lease.Cancelled)
		b.awaitDeath(job.Process)
		b.awaitDeath(child.Process)
		// On Windows only the keeper shares the job's console, and can send it Ctrl-C.
		if name == "kept" || runtime.GOOS != "windows" {
			contains(t, b.read("jobs/"+name+".signals"), politeSignal)
		}
	}
}

func TestLeftoversKeepAJobRunning(t *testing.T) {
	b := newBox(t)
	b.submit("parent", "--", "-child", childKinds[len(childKinds)-1], "-leave")
	b.submit("next", "--kill-leftovers", "--", "-child", "plain", "-leave")
	b.awaitDeath(b.started("parent").Process)
	b.stillWaits("next")
	b.await("the job says why it runs on", func() bool { return strings.Contains(b.show("parent").Reason, "left processes behind") })
	b.dibs(0, "cancel", "parent")
	b.dibs(exitFailed, "wait", "parent").says("was cancelled")
	b.dibs(0, "wait", "next")
}

func TestForcedJobIsNotStartedAgainAndKeepsItsResult(t *testing.T) {
	b := newBox(t)
	id := b.submit("forced")
	b.started("forced")
	b.dibs(exitNotNow, "release", id).says("dibs cancel")
	b.dibs(0, "release", id, "--force", "--reason", "it needs no card")
	b.dibs(0, "stop")
	contains(t, b.show(id).Reason, "may still run")
	b.dibs(exitNotNow, "drain", "--wait", "0").says(id)
	b.end("forced")
	b.dibs(0, "wait", id)
	equal(t, "the order", b.order(), "forced")
}

func TestRestoredStoreStartsNoJobAgainAndLosesNone(t *testing.T) {
	b := newBox(t)
	b.submit("done")
	b.started("done")
	b.submit("running")
	b.submit("queued", "--after", "done")
	b.dibs(0, "lab", "backup", "box.dibs")
	b.end("done")
	b.started("running")
	b.submit("later")
	b.dibs(exitNotNow, "drain", "--wait", "0")

	b.dibs(0, "lab", "restore", "box.dibs")
	b.submit("done")
	equal(t, "the states", fmt.Sprint(b.show("done").State, " ", b.show("running").State, " ", b.status().Boxes[0].State), "succeeded running draining")
	b.dibs(0, "resume")
	b.end("running", "queued", "later")
	b.dibs(0, "wait", "later")
	equal(t, "the order", b.order(), "done running queued later")
	equal(t, "the jobs", len(decode[protocol.Jobs](b.dibs(0, "jobs", "--json")).Jobs), 4)
}

func TestDrainWaitsKillsNothingAndSurvivesRestarts(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	id := b.submit("running")
	b.started("running")
	drain := b.start("drain").says("waits for", id)
	b.submit("queued")
	b.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("draining", "dibs resume atlas")
	b.dibs(exitNotNow, "drain", "--wait", "100ms").says(id, "goes on draining")
	b.kill(b.coordinator())
	equal(t, "the idle card", b.card(1).State, lease.CardDraining)
	b.end("running")
	drain.exits(0).says("is idle")
	b.dibs(0, "wait", id)

	b.dibs(0, "stop")
	must(t, os.RemoveAll(b.home+"/run"))
	b.stillWaits("queued")
	b.dibs(exitUsage, "drain", "nowhere")
	b.dibs(0, "resume", "atlas")
	b.started("queued")
	b.dibs(0, "stop")
	equal(t, "the box", b.status().Boxes[0].State, protocol.BoxUp)
}

func TestTimeLimitsHoldWithoutAKeeperAndWithoutACoordinator(t *testing.T) {
	b := newBox(t)
	b.submit("slow", "--timeout", "2s")
	b.kill(b.started("slow").Parent)
	b.dibs(124, "wait", "slow")

	b.hold("first")
	b.submit("late", "--wait", "1s")
	b.dibs(0, "stop")
	b.end("first")
	b.throughout(4500*time.Millisecond, func() { b.notStarted("late") })
	b.dibs(exitFailed, "wait", "late").says("the wait ran out")
}
