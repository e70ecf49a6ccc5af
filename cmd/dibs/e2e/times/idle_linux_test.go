package times

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func quietBox(t *testing.T, env ...string) *harness.Box {
	t.Helper()
	b := harness.NewProbedBox(t, env...)
	b.Utilizes(0, 0)
	return b
}

func TestIdleTimeoutEndsAJobAndItsRetriesButNotOneThatComputes(t *testing.T) {
	b := quietBox(t)
	b.Utilizes(0, 40)
	b.Line(0, "submit --id asleep --gpu 0 --idle-timeout 1s --retries 1 -- sleep 600")
	b.Line(0, "submit --id busy --gpu 1 --idle-timeout 1s -- sleep 600")
	harness.Contains(t, b.AwaitJob("asleep", lease.Cancelled).Reason, "idling for 1s (--idle-timeout)")
	harness.Equal(t, "its attempt, and the other's state", fmt.Sprint(b.Show("asleep").Attempt, " ", b.Show("busy").State), "1 running")
}

func TestIdleReservationEndsItsOwnersProcessOnTheCardAndOnlyThenFreesIt(t *testing.T) {
	b := quietBox(t)
	b.Reserve("--for", "1h", "--gpu", "0", "--idle-timeout", "1s")
	notebook, elsewhere := b.Spawn(b.Command("sleep", "600")).Identity, b.Spawn(b.Command("sleep", "600")).Identity
	b.Write("tools/apps", fmt.Sprintf("GPU-aaaa, %d, 9000, python\nGPU-bbbb, %d, 9000, python\n", notebook.PID, elsewhere.PID))
	b.Enqueue("next", "--gpu", "0")
	b.AwaitDeath(notebook)
	b.StillWaits("next")
	b.Write("tools/apps", "")
	b.Started("next")
	harness.Equal(t, "the process on another card", holder.Judge(elsewhere).Verdict, lease.Alive)
	harness.Contains(t, b.Line(0, "history").Stdout(), "--idle-timeout")
}

func TestLabsIdleTimeNeedsAWaiterAndAWarningAndSparesEarlierWork(t *testing.T) {
	b := quietBox(t)
	b.Start("run", "--gpu", "1", "--", "sleep", "600")
	b.AwaitState(1, lease.CardHeld)
	b.Line(0, "stop")
	b = b.With("DIBS_LIMITS_IDLE_TIME=2s")
	run := b.Start("run", "--gpu", "0", "--", "sleep", "600").Says("limits.idle_time")
	b.Enqueue("patient", "--gpu", "1")
	b.Await("both have idled for longer than that", func() bool {
		return b.Card(0).Holders[0].IdleSince != nil && b.Card(1).Holders[0].IdleSince != nil
	})
	harness.Equal(t, "that it is warned while nobody waits", strings.Contains(run.Stderr(), "somebody waits;"), false)

	b.Run("next", "--gpu", "0")
	run.Exits(143).Says("somebody waits; it will be ended in 1s", "while somebody waited")
	b.Started("next")
	b.StillWaits("patient")
}
