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
