//go:build linux || (windows && wine)

package runs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestHoldLastsWhileAnyProcessOfTheJobLives(t *testing.T) {
	t.Parallel()
	for _, killed := range []string{"nothing", "wrapper", "keeper", "wrapper keeper", "keeper wrapper"} {
		for _, child := range harness.ChildKinds {
			t.Run(fmt.Sprintf("kill %s, %s child", killed, child), func(t *testing.T) {
				b := harness.NewBox(t)
				wrapper, job := b.Hold("first", "--", "-child", child)
				b.Started("first-child")
				b.Enqueue("next")

				victims := map[string]lease.Process{"wrapper": wrapper.Identity, "keeper": job.Parent}
				for _, name := range strings.Fields(killed) {
					if victim, ok := victims[name]; ok {
						b.Kill(victim)
					}
				}
				b.RefusesRelease(job.Hold)
				b.StillWaits("next")

				b.End("first")
				b.AwaitDeath(job.Process)
				b.RefusesRelease(job.Hold)
				b.StillWaits("next")
				harness.Equal(t, "the verdict", b.Card(0).Holders[0].Verdict, lease.Alive)

				b.End("first-child")
				b.StartsAlone("next")
			})
		}
	}
}

func TestKilledTreeFreesTheCardWithoutALeaseExpiring(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, job := b.Hold("first")
	b.Enqueue("next")
	b.Kill(wrapper.Identity, job.Parent, job.Process)
	b.StartsAlone("next")
	harness.Equal(t, "the ending", b.History()[0].How, lease.ProvedDead)
}

func TestWrapperKeepsTheExitCodeAndTheLimitWhenItsKeeperIsKilled(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, first := b.Hold("first", "--", "-exit", "7")
	b.RefusesRelease(first.Hold)
	b.Kill(first.Parent)
	b.End("first")
	if harness.WrapperLearnsTheCode {
		wrapper.Exits(7)
	} else {
		wrapper.Exits(harness.ExitFailed).Says("exit code was lost")
	}

	wrapper, job := b.Hold("second", "--timeout", "2s")
	b.Kill(job.Parent)
	wrapper.Exits(124)
	b.Dibs(0, "check")
}

func TestRunReturnsAndNamesItsLeftovers(t *testing.T) {
	b := harness.NewBox(t)
	// Captured through pipes, so this returns only once nothing of dibs has them open. The run also starts the coordinator.
	output, err := b.Command("dibs", "run", "--", "job", b.Jobs, "first", "-child", "setsid", "-leave").CombinedOutput()
	harness.Must(t, err)
	harness.Contains(t, string(output), fmt.Sprintf("pid %d (job", b.Started("first-child").Process.PID), "stays held", "--kill-leftovers")
	b.Dibs(harness.ExitNotNow, "check", "--lane", "other")
	b.End("first-child")
	b.AwaitState(0, lease.CardFree)
	harness.Equal(t, "the exit code in the history", *b.History()[0].ExitCode, 0)
}

func TestListedProgramsAreNoLeftovers(t *testing.T) {
	b := harness.NewBox(t, "DIBS_LEFTOVERS_IGNORE=job")
	harness.Equal(t, "stderr", b.Run("first", "--kill-leftovers", "--", "-child", "setsid", "-leave").Exits(0).Stderr(), "")
	b.Dibs(0, "run", "--no-wait", "--", "true")
	harness.Equal(t, "the child", holder.Judge(b.Started("first-child").Process).Verdict, lease.Alive)
}

func TestTimeLimitOutlastsAKilledWrapper(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, _ := b.Hold("first", "--timeout", "2s")
	b.Kill(wrapper.Identity)
	b.Run("next")
	b.StartsAlone("next")
	harness.Equal(t, "the exit code in the history", *b.History()[0].ExitCode, 124)
}

func TestCoordinatorStartedFromInsideAJobIsNoPartOfIt(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, _ := b.Hold("first", "--kill-leftovers", "--", "-dibs", "stop,status")
	coordinator := b.Coordinator()
	b.End("first")
	harness.Equal(t, "stderr", wrapper.Exits(0).Stderr(), "")
	harness.Equal(t, "the state", b.Card(0).State, lease.CardFree)
	harness.Equal(t, "the coordinator", b.Coordinator(), coordinator)
}

func TestForceFreesTheCardAndKillsNothing(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, job := b.Hold("first")
	b.Enqueue("next")
	b.Dibs(0, "release", string(job.Hold[:6]), "--force", "--reason", "it only uses the CPU")
	b.Started("next")
	wrapper.Says("forced hold", "it only uses the CPU")
	harness.Equal(t, "the forced job", holder.Judge(job.Process).Verdict, lease.Alive)

	// It is not found again after a restart, and its end releases nobody else.
	b.Dibs(0, "stop")
	harness.Equal(t, "the number of holders", len(b.Card(0).Holders), 1)
	b.End("first")
	wrapper.Exits(0)
	harness.Equal(t, "the holder", b.Card(0).Holders[0].Lane, "next")
	ended := b.History()[0]
	harness.Equal(t, "the ending", fmt.Sprint(ended.How, " ", ended.Verdict, " ", *ended.ForceReason), "forced alive it only uses the CPU")
}

func TestAdoptedProcessHoldsTheCardWithItsChildren(t *testing.T) {
	b := harness.NewBox(t)
	server := b.Outsider("server", "-child", "hidden")
	b.Started("server-child")
	id := b.Reserve("--pid", fmt.Sprint(server.Process.PID), "--lane", "serving")
	b.Enqueue("next")
	b.Await("the child is recorded", func() bool { return strings.Contains(b.Read("home/run/journal/"+id), "descendants") })

	b.Dibs(0, "stop")
	b.Kill(server.Process)
	b.Await("the child is seen to have outlived it", func() bool { return strings.Contains(b.Card(0).Holders[0].Reason, "outlived") })
	b.StillWaits("next")
	b.End("server-child")
	b.StartsAlone("next")
}
