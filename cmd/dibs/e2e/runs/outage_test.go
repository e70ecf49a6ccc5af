//go:build linux || (windows && wine)

package runs

import (
	"os"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestHoldsAndPlacesOutlastAKilledCoordinator(t *testing.T) {
	b := harness.NewBox(t, harness.ShortTTL, harness.NoAutostart)
	b.Dibs(0, "serve", "--detach")
	first, job := b.Hold("first")
	b.Enqueue("a")
	b.Enqueue("b")
	dead := b.Enqueue("dead")
	last := b.Enqueue("c")

	b.Kill(b.Coordinator(), dead.Identity)
	b.Throughout(harness.ThreeLifetimes, func() {
		b.NotStarted("a")
		harness.Equal(t, "the job", holder.Judge(job.Process).Verdict, lease.Alive)
	})
	b.Dibs(harness.ExitCannotDecide, "status").Says("dibs serve")
	b.Dibs(0, "serve", "--detach")
	harness.Equal(t, "the queue", b.Queue(), "a b c")
	harness.Equal(t, "the state", b.Card(0).State, lease.CardHeld)

	b.End("first", "a", "b", "c")
	first.Exits(0)
	last.Exits(0)
	harness.Equal(t, "the order", b.Order(), "first a b c")
}

func TestRunEndsWhileNoCoordinatorRuns(t *testing.T) {
	b := harness.NewBox(t, harness.NoAutostart)
	b.Dibs(0, "serve", "--detach")
	first, _ := b.Hold("first")
	b.Enqueue("a")
	last := b.Enqueue("b")
	b.Kill(b.Coordinator())
	b.End("first", "a", "b")
	first.Exits(0)

	// The card is free at once, and whoever reconnects first must not get it out of turn.
	b.Dibs(0, "serve", "--detach")
	last.Exits(0)
	harness.Equal(t, "the order", b.Order(), "first a b")
	harness.Equal(t, "the ending", b.History()[0].How, lease.Released)
}

func TestWaiterStartsTheNextCoordinator(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	b.Enqueue("next")
	b.Kill(b.Coordinator())
	b.End("first")
	b.StartsAlone("next")
}

func TestDamagedJournalEntryBlocksEveryCard(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	_, job := b.Hold("first")
	b.Kill(b.Coordinator())
	harness.Must(t, os.RemoveAll(b.Path("home/data")))
	b.Write("home/run/journal/"+string(job.Hold), `{"format":1,"ho`)
	b.Enqueue("next").Says("lane unknown", "cannot read")
	b.End("first")
	b.StartsAlone("next")
}

func TestLostIdentityFileKeepsTheHolds(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	b.Dibs(0, "stop")
	harness.Must(t, os.Remove(b.Path("home/data/box.json")))
	b.Enqueue("next").Says("held by lane first")
}

func TestRestartDoesNotMoveADeadline(t *testing.T) {
	b := harness.NewBox(t, harness.ShortTTL)
	b.Reserve("--for", "1h")
	before := *b.Card(0).Holders[0].Deadline
	extended := harness.Decode[protocol.Changed](b.Dibs(0, "extend", "--for", "30m", "--json")).Holds[0].Deadline
	harness.Equal(t, "the extension", extended.Sub(before).String(), "30m0s")
	b.Kill(b.Coordinator())
	harness.Equal(t, "the deadline", *b.Card(0).Holders[0].Deadline, *extended)
}
