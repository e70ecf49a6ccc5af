//go:build linux || (windows && wine)

package runs

import (
	"os"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestWaitersAreServedInOrderAndToldWhereTheyStand(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("judge", "--note", "200 rows")
	b.Enqueue("a").Says("number 1", "atlas/0 is held by lane judge", `"200 rows"`, "alive")
	b.Enqueue("b")
	last := b.Enqueue("c").Says("number 3")
	b.End("judge")
	last.Says("number 2", "held by lane a")
	b.End("a", "b", "c")
	last.Exits(0).Says("got atlas/0")
	harness.Equal(t, "the order", b.Order(), "judge a b c")
}

func TestPriorityGoesBeforeArrival(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	b.Enqueue("background", "--priority", "-1")
	b.Enqueue("normal")
	b.Enqueue("urgent", "--priority", "5")
	harness.Equal(t, "the queue", b.Queue(), "urgent normal background")
}

func TestKilledWaiterIsDroppedAndTheOrderIsKept(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	killed := b.Enqueue("killed")
	b.Enqueue("a")
	b.Kill(killed.Identity)
	b.Await("it is dropped", func() bool { return b.Queue() == "a" })
	newcomer := b.Enqueue("b")
	b.End("first", "a", "b")
	newcomer.Exits(0)
	harness.Equal(t, "the order", b.Order(), "first a b")
	b.Await("its lifeline is swept up", func() bool {
		files, err := os.ReadDir(b.Path("home/run/lifelines"))
		return err == nil && len(files) == 0
	})
}

func TestKilledKeeperEndsTheWait(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	waiter := b.Enqueue("next")
	for _, p := range harness.ProcessesOf(b.Dir) {
		if lineage := holder.Lineage(p.PID); len(lineage) > 1 && lineage[1] == waiter.Identity && strings.Contains(holder.Name(p), "dibs") {
			b.Kill(p)
		}
	}
	waiter.Exits(harness.ExitFailed).Says("nothing was started")
	harness.Equal(t, "the queue", b.Queue(), "")
}

func TestQueueLimitIsEnforced(t *testing.T) {
	b := harness.NewBox(t, "DIBS_QUEUE_LIMIT=1")
	b.Hold("first")
	b.Enqueue("a")
	b.Run("b").Exits(harness.ExitNotNow).Says("the queue is full", "queue.limit")
}

func TestWaiterCanBeTakenOutOfTheQueue(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	waiter := b.Enqueue("next")
	b.Dibs(0, "release", string(b.Status().Queue[0].ID)).Says("out of the queue")
	waiter.Exits(harness.ExitFailed).Says("took this request out of the queue")
}

func TestLaneUsesItsReservationOneRunAtATime(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	id := b.Reserve("--for", "1h", "--lane", "mine", "--gpu", "1")
	_, job := b.Hold("a", "--lane", "mine")
	harness.Equal(t, "the card", job.Cards, "atlas/1")
	b.Enqueue("b", "--lane", "mine")
	b.Enqueue("other", "--gpu", "1")
	b.End("a")
	b.StartsAlone("b")

	// The run keeps the card when the reservation around it goes.
	b.Dibs(0, "release", id)
	b.StillWaits("other")
	b.End("b")
	b.StartsAlone("other")
}

func TestDeadlineFreesAnUnprobedCard(t *testing.T) {
	b := harness.NewBox(t)
	b.Reserve("--for", "1s", "--lane", "forgetful")
	b.Run("next")
	b.Started("next")
	ended := b.History()[0]
	harness.Equal(t, "the ending", ended.How, lease.Expired)
	harness.Equal(t, "that it lasted to its deadline", ended.Until.Before(*ended.Deadline), false)
}
