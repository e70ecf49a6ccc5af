package runs

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestSixteenFirstCommandsStartOneCoordinatorAndTakeTurns(t *testing.T) {
	b := harness.NewBox(t)
	var runs []*harness.Process
	for i := range 16 {
		// mkdir fails if another command is between its two steps.
		runs = append(runs, b.Start("run", "--lane", fmt.Sprint("agent", i), "--", "sh", "-c", "mkdir card && sleep 0.02 && rmdir card"))
	}
	for _, run := range runs {
		run.Exits(0)
	}
	harness.Equal(t, "the number of starts", strings.Count(b.Read("home/logs/coordinator.log"), "msg=serving"), 1)
	harness.Equal(t, "the number of holds in the history", len(b.History()), 16)
	harness.Equal(t, "the processes that are left", fmt.Sprint(harness.ProcessesOf(b.Dir)), fmt.Sprint([]lease.Process{b.Coordinator()}))
	leavesNothing(b)
}

// leavesNothing checks that the box is as it was before any request.
func leavesNothing(b *harness.Box) {
	b.T.Helper()
	status := b.Status()
	harness.Equal(b.T, "the length of the queue", len(status.Queue), 0)
	for _, card := range status.Cards {
		harness.Equal(b.T, card.ID, card.State, lease.CardFree)
	}
	for _, dir := range []string{"home/run/journal", "home/run/lifelines"} {
		files, err := os.ReadDir(b.Path(dir))
		harness.Must(b.T, err)
		harness.Equal(b.T, "the files in "+dir, fmt.Sprint(files), "[]")
	}
}

func TestStoppedWaiterKeepsItsPlaceAndIsPassedOver(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	stopped := b.Enqueue("stopped")
	b.Enqueue("a")
	last := b.Enqueue("b")
	b.Signal(stopped.Identity, syscall.SIGSTOP)
	b.End("first")
	b.StartsAlone("a")
	harness.Equal(t, "the queue", b.Queue(), "stopped b")

	b.Signal(stopped.Identity, syscall.SIGCONT)
	b.Await("it counts again", func() bool { return strings.Contains(b.Status().Queue[0].Reason, "held by lane a") })
	b.End("a", "stopped", "b")
	last.Exits(0)
	harness.Equal(t, "the order", b.Order(), "first a stopped b")
}

func TestSeveralCardsAreGrantedAllOrNothing(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Hold("first")
	cancelled := b.Enqueue("cancelled", "--gpus", "2")
	harness.Equal(t, "the holders of the second card", len(b.Card(1).Holders), 0)
	b.Signal(cancelled.Identity, syscall.SIGINT)
	cancelled.Exits(130)
	b.Dibs(0, "run", "--no-wait", "--", "true")

	// A stream of small requests must not starve a large one.
	b.Enqueue("both", "--gpus", "2")
	b.Enqueue("small").Says("kept for lane both")
	b.End("first")
	harness.Equal(t, "the devices", b.Started("both").Devices, "0,1")
	b.StillWaits("small")
}

func TestInterruptAtAnyMomentLeavesNothing(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Status()
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 40 {
		run := b.Start("run", "--gpus", "2", "--", "sleep", "600")
		time.Sleep(time.Duration(random.Int64N(int64(60 * time.Millisecond)))) // the moment under test
		// Ctrl-C goes to the group, and a supervisor's TERM to the wrapper alone.
		if round%2 == 0 {
			harness.Must(t, syscall.Kill(-int(run.Identity.PID), syscall.SIGINT))
		} else {
			b.Signal(run.Identity, syscall.SIGTERM)
		}
		b.AwaitDeath(run.Identity)
		leavesNothing(b)
	}
}
