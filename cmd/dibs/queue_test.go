//go:build linux || (windows && wine)

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestWaitersAreServedInOrderAndToldWhereTheyStand(t *testing.T) {
	b := newBox(t)
	b.hold("judge", "--note", "200 rows")
	b.enqueue("a").says("number 1", "atlas/0 is held by lane judge", `"200 rows"`, "alive")
	b.enqueue("b")
	last := b.enqueue("c").says("number 3")
	b.end("judge")
	last.says("number 2", "held by lane a")
	b.end("a", "b", "c")
	last.exits(0).says("got atlas/0")
	equal(t, "the order", b.order(), "judge a b c")
}

func TestPriorityGoesBeforeArrival(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	b.enqueue("background", "--priority", "-1")
	b.enqueue("normal")
	b.enqueue("urgent", "--priority", "5")
	equal(t, "the queue", b.queue(), "urgent normal background")
}

func TestKilledWaiterIsDroppedAndTheOrderIsKept(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	killed := b.enqueue("killed")
	b.enqueue("a")
	b.kill(killed.identity)
	b.await("it is dropped", func() bool { return b.queue() == "a" })
	newcomer := b.enqueue("b")
	b.end("first", "a", "b")
	newcomer.exits(0)
	equal(t, "the order", b.order(), "first a b")
	b.await("its lifeline is swept up", func() bool {
		files, err := os.ReadDir(b.path("home/run/lifelines"))
		return err == nil && len(files) == 0
	})
}

func TestKilledKeeperEndsTheWait(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	waiter := b.enqueue("next")
	for _, p := range processesOf(b.dir) {
		if lineage := holder.Lineage(p.PID); len(lineage) > 1 && lineage[1] == waiter.identity && strings.Contains(holder.Name(p), "dibs") {
			b.kill(p)
		}
	}
	waiter.exits(exitFailed).says("nothing was started")
	equal(t, "the queue", b.queue(), "")
}

func TestQueueLimitIsEnforced(t *testing.T) {
	b := newBox(t, "DIBS_QUEUE_LIMIT=1")
	b.hold("first")
	b.enqueue("a")
	b.run("b").exits(exitNotNow).says("the queue is full", "queue.limit")
}

func TestWaiterCanBeTakenOutOfTheQueue(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	waiter := b.enqueue("next")
	b.dibs(0, "release", string(b.status().Queue[0].ID)).says("out of the queue")
	waiter.exits(exitFailed).says("took this request out of the queue")
}

func TestLaneUsesItsReservationOneRunAtATime(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	id := b.reserve("--for", "1h", "--lane", "mine", "--gpu", "1")
	_, job := b.hold("a", "--lane", "mine")
	equal(t, "the card", job.Cards, "atlas/1")
	b.enqueue("b", "--lane", "mine")
	b.enqueue("other", "--gpu", "1")
	b.end("a")
	b.startsAlone("b")

	// The run keeps the card when the reservation around it goes.
	b.dibs(0, "release", id)
	b.stillWaits("other")
	b.end("b")
	b.startsAlone("other")
}

func TestDeadlineFreesAnUnprobedCard(t *testing.T) {
	b := newBox(t)
	b.reserve("--for", "1s", "--lane", "forgetful")
	b.run("next")
	b.started("next")
	ended := b.history()[0]
	equal(t, "the ending", ended.How, lease.Expired)
	equal(t, "that it lasted to its deadline", ended.Until.Before(*ended.Deadline), false)
}
