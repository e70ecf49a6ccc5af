//go:build linux || (windows && wine)

package jobs

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestKeeperOutlivesTheCoordinatorAndKeepsTheResult(t *testing.T) {
	b := harness.NewBox(t)
	b.Submit("long", "--", "-say", "done", "-exit", "7")
	b.Started("long")
	waiter, follower := b.Start("wait", "long"), b.Start("logs", "-f", "long")
	b.Kill(b.Coordinator())
	harness.Equal(t, "the verdict", *b.Show("long").Verdict, lease.Alive)
	b.End("long")
	waiter.Exits(7)
	harness.Equal(t, "the log", follower.Exits(0).Stdout(), "done\n")

	// This one ends while nothing runs, and the box then reboots.
	b.Submit("unseen")
	job := b.Started("unseen")
	b.Kill(b.Coordinator())
	b.End("unseen")
	b.AwaitDeath(job.Parent)
	harness.Must(t, os.RemoveAll(b.Home+"/run"))
	b.Dibs(0, "wait", "unseen")
	harness.Equal(t, "the order", b.Order(), "long unseen")
}

func TestJobWhoseKeeperIsKilledKeepsItsCardAndIsThenLost(t *testing.T) {
	b := harness.NewBox(t)
	b.Submit("orphan")
	b.Submit("next")
	b.Kill(b.Started("orphan").Parent)
	b.StillWaits("next")
	harness.Equal(t, "the state", b.Show("orphan").State, lease.Running)
	b.End("orphan")
	b.Dibs(harness.ExitFailed, "wait", "orphan").Says("is lost", "left no result")
	b.StartsAlone("next")
	harness.Equal(t, "the order", b.Order(), "orphan next")
}

func TestCancelEndsTheWholeTree(t *testing.T) {
	b := harness.NewBox(t, "DIBS_KILL_GRACE=200ms")
	for _, name := range []string{"kept", "keeperless"} {
		b.Submit(name, "--", "-stubborn", "-child", "setsid")
		job, child := b.Started(name), b.Started(name+"-child")
		if name == "keeperless" {
			b.Kill(job.Parent)
		}
		b.Dibs(0, "cancel", name)
		b.AwaitJob(name, lease.Cancelled)
		b.AwaitDeath(job.Process)
		b.AwaitDeath(child.Process)
		// On Windows only the keeper shares the job's console, and can send it Ctrl-C.
		if name == "kept" || runtime.GOOS != "windows" {
			harness.Contains(t, b.Read("jobs/"+name+".signals"), harness.PoliteSignal)
		}
	}
}

func TestLeftoversKeepAJobRunning(t *testing.T) {
	b := harness.NewBox(t)
	b.Submit("parent", "--", "-child", harness.ChildKinds[len(harness.ChildKinds)-1], "-leave")
	b.Submit("next", "--kill-leftovers", "--", "-child", "plain", "-leave")
	b.AwaitDeath(b.Started("parent").Process)
	b.StillWaits("next")
	b.Await("the job says why it runs on", func() bool { return strings.Contains(b.Show("parent").Reason, "left processes behind") })
	b.Dibs(0, "cancel", "parent")
	b.Dibs(harness.ExitFailed, "wait", "parent").Says("was cancelled")
	b.Dibs(0, "wait", "next")
}

func TestForcedJobIsNotStartedAgainAndKeepsItsResult(t *testing.T) {
	b := harness.NewBox(t)
	id := b.Submit("forced")
	b.Started("forced")
	b.Dibs(harness.ExitNotNow, "release", id, "--lane", "forced").Says("dibs cancel")
	b.Dibs(0, "release", id, "--force", "--reason", "it needs no card")
	b.Dibs(0, "stop")
	harness.Contains(t, b.Show(id).Reason, "may still run")
	b.Dibs(harness.ExitNotNow, "drain", "--wait", "0").Says(id)
	b.End("forced")
	b.Dibs(0, "wait", id)
	harness.Equal(t, "the order", b.Order(), "forced")
}

func TestRestoredStoreStartsNoJobAgainAndLosesNone(t *testing.T) {
	b := harness.NewBox(t)
	b.Submit("done")
	b.Started("done")
	b.Submit("running")
	b.Submit("queued", "--after", "done")
	b.Dibs(0, "lab", "backup", "box.dibs")
	b.End("done")
	b.Started("running")
	b.Submit("later")
	b.Dibs(harness.ExitNotNow, "drain", "--wait", "0")

	b.Dibs(0, "lab", "restore", "box.dibs")
	b.Submit("done")
	harness.Equal(t, "the states", fmt.Sprint(b.Show("done").State, " ", b.Show("running").State, " ", b.Status().Boxes[0].State), "succeeded running draining")
	b.Dibs(0, "resume")
	b.End("running", "queued", "later")
	b.Dibs(0, "wait", "later")
	harness.Equal(t, "the order", b.Order(), "done running queued later")
	harness.Equal(t, "the jobs", len(harness.Decode[protocol.Jobs](b.Dibs(0, "jobs", "--json")).Jobs), 4)
}

func TestDrainWaitsKillsNothingAndSurvivesRestarts(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	id := b.Submit("running")
	b.Started("running")
	drain := b.Start("drain").Says("waits for", id)
	b.Submit("queued")
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("draining", "dibs resume atlas")
	b.Dibs(harness.ExitNotNow, "drain", "--wait", "100ms").Says(id, "goes on draining")
	b.Kill(b.Coordinator())
	harness.Equal(t, "the idle card", b.Card(1).State, lease.CardDraining)
	b.End("running")
	drain.Exits(0).Says("is idle")
	b.Dibs(0, "wait", id)

	b.Dibs(0, "stop")
	harness.Must(t, os.RemoveAll(b.Home+"/run"))
	b.StillWaits("queued")
	b.Dibs(harness.ExitUsage, "drain", "nowhere")
	b.Dibs(0, "resume", "atlas")
	b.Started("queued")
	b.Dibs(0, "stop")
	harness.Equal(t, "the box", b.Status().Boxes[0].State, protocol.BoxUp)
}

func TestTimeLimitsHoldWithoutAKeeperAndWithoutACoordinator(t *testing.T) {
	b := harness.NewBox(t)
	b.Submit("slow", "--timeout", "2s")
	b.Kill(b.Started("slow").Parent)
	b.Dibs(124, "wait", "slow")

	b.Hold("first")
	b.Submit("late", "--wait", "1s")
	b.Dibs(0, "stop")
	b.End("first")
	b.Throughout(4500*time.Millisecond, func() { b.NotStarted("late") })
	b.Dibs(harness.ExitFailed, "wait", "late").Says("the wait ran out")
}
