//go:build linux || (windows && wine)

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// refusesRelease has the coordinator judge a run afresh, and checks that it is found alive.
func (b *box) refusesRelease(id lease.HoldID) {
	b.t.Helper()
	b.dibs(exitNotNow, "release", string(id)).says("whose processes live", "--force")
}

func TestHoldLastsWhileAnyProcessOfTheJobLives(t *testing.T) {
	t.Parallel()
	for _, killed := range []string{"nothing", "wrapper", "keeper", "wrapper keeper", "keeper wrapper"} {
		for _, child := range childKinds {
			t.Run(fmt.Sprintf("kill %s, %s child", killed, child), func(t *testing.T) {
				b := newBox(t)
				wrapper, job := b.hold("first", "--", "-child", child)
				b.started("first-child")
				b.enqueue("next")

				victims := map[string]lease.Process{"wrapper": wrapper.identity, "keeper": job.Parent}
				for _, name := range strings.Fields(killed) {
					if victim, ok := victims[name]; ok {
						b.kill(victim)
					}
				}
				b.refusesRelease(job.Hold)
				b.stillWaits("next")

				b.end("first")
				b.awaitDeath(job.Process)
				b.refusesRelease(job.Hold)
				b.stillWaits("next")
				equal(t, "the verdict", b.card(0).Holders[0].Verdict, lease.Alive)

				b.end("first-child")
				b.startsAlone("next")
			})
		}
	}
}

func TestKilledTreeFreesTheCardWithoutALeaseExpiring(t *testing.T) {
	b := newBox(t)
	wrapper, job := b.hold("first")
	b.enqueue("next")
	b.kill(wrapper.identity, job.Parent, job.Process)
	b.startsAlone("next")
	equal(t, "the ending", b.history()[0].How, lease.ProvedDead)
}

func TestWrapperKeepsTheExitCodeAndTheLimitWhenItsKeeperIsKilled(t *testing.T) {
	b := newBox(t)
	wrapper, first := b.hold("first", "--", "-exit", "7")
	b.refusesRelease(first.Hold)
	b.kill(first.Parent)
	b.end("first")
	if wrapperLearnsTheCode {
		wrapper.exits(7)
	} else {
		wrapper.exits(exitFailed).says("exit code was lost")
	}

	wrapper, job := b.hold("second", "--timeout", "2s")
	b.kill(job.Parent)
	wrapper.exits(124)
	b.dibs(0, "check")
}

func TestRunReturnsAndNamesItsLeftovers(t *testing.T) {
	b := newBox(t)
	// Captured through pipes, so this returns only once nothing of dibs has them open. The run also starts the coordinator.
	output, err := b.command("dibs", "run", "--", "job", b.jobs, "first", "-child", "setsid", "-leave").CombinedOutput()
	must(t, err)
	contains(t, string(output), fmt.Sprintf("pid %d (job", b.started("first-child").Process.PID), "stays held", "--kill-leftovers")
	b.dibs(exitNotNow, "check", "--lane", "other")
	b.end("first-child")
	b.awaitState(0, lease.CardFree)
	equal(t, "the exit code in the history", *b.history()[0].ExitCode, 0)
}

func TestListedProgramsAreNoLeftovers(t *testing.T) {
	b := newBox(t, "DIBS_LEFTOVERS_IGNORE=job")
	equal(t, "stderr", b.run("first", "--kill-leftovers", "--", "-child", "setsid", "-leave").exits(0).stderr(), "")
	b.dibs(0, "run", "--no-wait", "--", "true")
	equal(t, "the child", holder.Judge(b.started("first-child").Process).Verdict, lease.Alive)
}

func TestTimeLimitOutlastsAKilledWrapper(t *testing.T) {
	b := newBox(t)
	wrapper, _ := b.hold("first", "--timeout", "2s")
	b.kill(wrapper.identity)
	b.run("next")
	b.startsAlone("next")
	equal(t, "the exit code in the history", *b.history()[0].ExitCode, 124)
}

func TestCoordinatorStartedFromInsideAJobIsNoPartOfIt(t *testing.T) {
	b := newBox(t)
	wrapper, _ := b.hold("first", "--kill-leftovers", "--", "-dibs", "stop,status")
	coordinator := b.coordinator()
	b.end("first")
	equal(t, "stderr", wrapper.exits(0).stderr(), "")
	equal(t, "the state", b.card(0).State, lease.CardFree)
	equal(t, "the coordinator", b.coordinator(), coordinator)
}

func TestForceFreesTheCardAndKillsNothing(t *testing.T) {
	b := newBox(t)
	wrapper, job := b.hold("first")
	b.enqueue("next")
	b.dibs(0, "release", string(job.Hold[:6]), "--force", "--reason", "it only uses the CPU")
	b.started("next")
	wrapper.says("forced hold", "it only uses the CPU")
	equal(t, "the forced job", holder.Judge(job.Process).Verdict, lease.Alive)

	// It is not found again after a restart, and its end releases nobody else.
	b.dibs(0, "stop")
	equal(t, "the number of holders", len(b.card(0).Holders), 1)
	b.end("first")
	wrapper.exits(0)
	equal(t, "the holder", b.card(0).Holders[0].Lane, "next")
	ended := b.history()[0]
	equal(t, "the ending", fmt.Sprint(ended.How, " ", ended.Verdict, " ", *ended.ForceReason), "forced alive it only uses the CPU")
}

func TestAdoptedProcessHoldsTheCardWithItsChildren(t *testing.T) {
	b := newBox(t)
	server := b.outsider("server", "-child", "hidden")
	b.started("server-child")
	id := b.reserve("--pid", fmt.Sprint(server.Process.PID), "--lane", "serving")
	b.enqueue("next")
	b.await("the child is recorded", func() bool { return strings.Contains(b.read("home/run/journal/"+id), "descendants") })

	b.dibs(0, "stop")
	b.kill(server.Process)
	b.await("the child is seen to have outlived it", func() bool { return strings.Contains(b.card(0).Holders[0].Reason, "outlived") })
	b.stillWaits("next")
	b.end("server-child")
	b.startsAlone("next")
}
