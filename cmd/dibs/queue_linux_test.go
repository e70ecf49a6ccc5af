package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestSixteenFirstCommandsStartOneCoordinatorAndTakeTurns(t *testing.T) {
	b := newBox(t)
	var runs []*process
	for i := range 16 {
		// mkdir fails if another command is between its two steps.
		runs = append(runs, b.start("run", "--lane", fmt.Sprint("agent", i), "--", "sh", "-c", "mkdir card && sleep 0.02 && rmdir card"))
	}
	for _, run := range runs {
		run.exits(0)
	}
	equal(t, "the number of starts", strings.Count(b.read("home/logs/coordinator.log"), "msg=serving"), 1)
	equal(t, "the number of holds in the history", len(b.history()), 16)
	equal(t, "the processes that are left", fmt.Sprint(processesOf(b.dir)), fmt.Sprint([]lease.Process{b.coordinator()}))
	b.leavesNothing()
}

// leavesNothing checks that the box is as it was before any request.
func (b *box) leavesNothing() {
	b.t.Helper()
	status := b.status()
	equal(b.t, "the length of the queue", len(status.Queue), 0)
	for _, card := range status.Cards {
		equal(b.t, card.ID, card.State, lease.CardFree)
	}
	for _, dir := range []string{"home/run/journal", "home/run/lifelines"} {
		files, err := os.ReadDir(b.path(dir))
		must(b.t, err)
		equal(b.t, "the files in "+dir, fmt.Sprint(files), "[]")
	}
}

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

func TestStoppedWaiterKeepsItsPlaceAndIsPassedOver(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	stopped := b.enqueue("stopped")
	b.enqueue("a")
	last := b.enqueue("b")
	b.signal(stopped.identity, syscall.SIGSTOP)
	b.end("first")
	b.startsAlone("a")
	equal(t, "the queue", b.queue(), "stopped b")

	b.signal(stopped.identity, syscall.SIGCONT)
	b.await("it counts again", func() bool { return strings.Contains(b.status().Queue[0].Reason, "held by lane a") })
	b.end("a", "stopped", "b")
	last.exits(0)
	equal(t, "the order", b.order(), "first a stopped b")
}

func TestSeveralCardsAreGrantedAllOrNothing(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	b.hold("first")
	cancelled := b.enqueue("cancelled", "--gpus", "2")
	equal(t, "the holders of the second card", len(b.card(1).Holders), 0)
	b.signal(cancelled.identity, syscall.SIGINT)
	cancelled.exits(130)
	b.dibs(0, "run", "--no-wait", "--", "true")

	// A stream of small requests must not starve a large one.
	b.enqueue("both", "--gpus", "2")
	b.enqueue("small").says("kept for lane both")
	b.end("first")
	equal(t, "the devices", b.started("both").Devices, "0,1")
	b.stillWaits("small")
}

func TestInterruptAtAnyMomentLeavesNothing(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	b.status()
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 40 {
		run := b.start("run", "--gpus", "2", "--", "sleep", "600")
		time.Sleep(time.Duration(random.Int64N(int64(60 * time.Millisecond)))) // the moment under test
		// Ctrl-C goes to the group, and a supervisor's TERM to the wrapper alone.
		if round%2 == 0 {
			must(t, syscall.Kill(-int(run.identity.PID), syscall.SIGINT))
		} else {
			b.signal(run.identity, syscall.SIGTERM)
		}
		b.awaitDeath(run.identity)
		b.leavesNothing()
	}
}

func TestKilledKeeperEndsTheWait(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	waiter := b.enqueue("next")
	for _, p := range processesOf(b.dir) {
		if lineage := holder.Lineage(p.PID); len(lineage) > 1 && lineage[1] == waiter.identity {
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
