//go:build linux || (windows && wine)

package main

import (
	"os"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const noAutostart = "DIBS_AUTOSTART=false"

func TestHoldsAndPlacesOutlastAKilledCoordinator(t *testing.T) {
	b := newBox(t, shortTTL, noAutostart)
	b.dibs(0, "serve", "--detach")
	first, job := b.hold("first")
	b.enqueue("a")
	b.enqueue("b")
	dead := b.enqueue("dead")
	last := b.enqueue("c")

	b.kill(b.coordinator(), dead.identity)
	b.throughout(threeLifetimes, func() {
		b.notStarted("a")
		equal(t, "the job", holder.Judge(job.Process).Verdict, lease.Alive)
	})
	b.dibs(exitCannotDecide, "status").says("dibs serve")
	b.dibs(0, "serve", "--detach")
	equal(t, "the queue", b.queue(), "a b c")
	equal(t, "the state", b.card(0).State, lease.CardHeld)

	b.end("first", "a", "b", "c")
	first.exits(0)
	last.exits(0)
	equal(t, "the order", b.order(), "first a b c")
}

func TestRunEndsWhileNoCoordinatorRuns(t *testing.T) {
	b := newBox(t, noAutostart)
	b.dibs(0, "serve", "--detach")
	first, _ := b.hold("first")
	b.enqueue("a")
	last := b.enqueue("b")
	b.kill(b.coordinator())
	b.end("first", "a", "b")
	first.exits(0)

	// The card is free at once, and whoever reconnects first must not get it out of turn.
	b.dibs(0, "serve", "--detach")
	last.exits(0)
	equal(t, "the order", b.order(), "first a b")
	equal(t, "the ending", b.history()[0].How, lease.Released)
}

func TestWaiterStartsTheNextCoordinator(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	b.enqueue("next")
	b.kill(b.coordinator())
	b.end("first")
	b.startsAlone("next")
}

func TestDamagedJournalEntryBlocksEveryCard(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	_, job := b.hold("first")
	b.kill(b.coordinator())
	must(t, os.RemoveAll(b.path("home/data")))
	b.write("home/run/journal/"+string(job.Hold), `{"format":1,"ho`)
	b.enqueue("next").says("lane unknown", "cannot read")
	b.end("first")
	b.startsAlone("next")
}

func TestLostIdentityFileKeepsTheHolds(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	b.dibs(0, "stop")
	must(t, os.Remove(b.path("home/data/box.json")))
	b.enqueue("next").says("held by lane first")
}

func TestRestartDoesNotMoveADeadline(t *testing.T) {
	b := newBox(t, shortTTL)
	b.reserve("--for", "1h")
	before := *b.card(0).Holders[0].Deadline
	extended := decode[protocol.Changed](b.dibs(0, "extend", "--for", "30m", "--json")).Holds[0].Deadline
	equal(t, "the extension", extended.Sub(before).String(), "30m0s")
	b.kill(b.coordinator())
	equal(t, "the deadline", *b.card(0).Holders[0].Deadline, *extended)
}
