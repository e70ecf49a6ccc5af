package cards

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// These tests are about work that may share a card with its owner's other work, but never in silence.

func TestWorkByHandKeepsItsLanesOtherWorkOffTheReservationWhileACardIsFree(t *testing.T) {
	b := harness.NewProbedBox(t)
	id := b.Reserve("--for", "2h", "--gpu", "0", "--lane", "mine")
	// No probe has seen this yet.
	b.Computes("GPU-aaaa", b.With("DIBS_HOLD="+id).Outsider("notebook").Process)

	b.Submit("elsewhere", "--lane", "mine")
	harness.Equal(t, "the job's card", b.Started("elsewhere").Cards, "atlas/1")
	harness.Equal(t, "its notices", len(b.Show("elsewhere").Notices), 0)

	b.Dibs(0, "run", "--lane", "mine", "--", "true").Says("no other card that it may use was free", harness.BesideWork, id, "another --lane")
	b.Dibs(0, "submit", "--id", "joined", "--lane", "mine", "--", "job", b.Jobs, "joined").Says(harness.BesideWork)
	harness.Equal(t, "the second job's card", b.Started("joined").Cards, "atlas/0")
	harness.Contains(t, b.Dibs(0, "status").Prose(), "warning: job "+string(b.Show("joined").ID)+" runs "+harness.BesideWork)
	b.End("joined", "elsewhere")
	b.AwaitJob("joined", lease.Succeeded)
	b.Dibs(0, "stop")
	harness.Contains(t, b.Dibs(0, "show", "joined").Stdout(), harness.BesideWork)

	// What is started from the reservation's own shell is meant to be there.
	b.AwaitState(1, lease.CardFree)
	shell := b.With("DIBS_HOLD=" + id)
	shell.Submit("meant", "--lane", "mine")
	harness.Equal(t, "the third job's card", b.Started("meant").Cards, "atlas/0")
	harness.Equal(t, "its notices", len(b.Show("meant").Notices), 0)
}

func TestWorkByHandOnAnotherBoxIsSparedToo(t *testing.T) {
	atlas := harness.NewProbedBox(t, harness.LabTTL).Sibling("atlas").Found()
	borg := atlas.Sibling("borg", "DIBS_CARDS=1").Join(atlas)
	atlas.Reserve("--for", "2h", "--gpu", "0", "--lane", "mine")
	atlas.Computes("GPU-aaaa", atlas.Outsider("notebook").Process)
	_, first := borg.Hold("first", "--box", "atlas", "--lane", "mine")
	harness.Equal(t, "the card", first.Cards, "atlas/1")
	borg.Dibs(0, "run", "--box", "atlas", "--lane", "mine", "--", "true").Says(harness.BesideWork)
}

func TestJobThatIsSubmittedInsideARunIsNotNestedInIt(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	_, outer := b.Hold("outer")
	b.With("DIBS_HOLD=" + string(outer.Hold)).Submit("inner")
	harness.Equal(t, "the job's card", b.Started("inner").Cards, "atlas/1")
}

// innerRuns is a script that starts a run for each line that is added to the file orders: a name, and then flags. Each one's messages go to NAME.said.
const innerRuns = `tail -n +1 -f orders | while read -r name flags; do dibs run $flags -- job "$0" $name 2>$name.said & done`

func startInner(b *harness.Box, name, flags string) harness.JobFacts {
	b.T.Helper()
	harness.AppendLine(b.Path("orders"), name+" "+flags)
	return b.Started(name)
}

func awaitCrowding(b *harness.Box, names ...string) {
	b.T.Helper()
	for _, name := range names {
		b.Await(name+" is told", func() bool { return strings.Contains(b.Read(name+".said"), harness.Crowded) })
		harness.Contains(b.T, b.Read(name+".said"), "dibs submit", "--gpus N")
		harness.Equal(b.T, "the number of times that "+name+" is told", strings.Count(b.Read(name+".said"), harness.Crowded), 1)
	}
}

func TestInnerRunsThatOverlapAreEachTold(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=4")
	b.Write("orders", "")
	b.Dibs(0, "submit", "--", "sh", "-c", innerRuns, b.Jobs)
	for _, name := range []string{"a", "b", "c", "d"} {
		harness.Equal(t, "the card of "+name, startInner(b, name, "").Cards, "atlas/0")
	}
	awaitCrowding(b, "d", "c", "b", "a")
}

func TestInnerRunsAreDealtVacantCardsAndKnownToTheNextCoordinator(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Write("orders", "")
	b.Start("run", "--gpus", "2", "--", "sh", "-c", innerRuns, b.Jobs)
	long, brief := startInner(b, "long", "--gpus 1"), startInner(b, "brief", "--gpus 1")
	b.End("brief")
	b.AwaitDeath(brief.Parent)
	next := startInner(b, "next", "--gpus 1")
	harness.Equal(t, "the cards", fmt.Sprint(long.Cards, " ", brief.Cards, " ", next.Cards), "atlas/0 atlas/1 atlas/1")
	harness.Equal(t, "what they were told", b.Read("long.said")+b.Read("brief.said")+b.Read("next.said"), "")

	b.Crash()
	startInner(b, "late", "--gpu 0")
	awaitCrowding(b, "late", "long")
	harness.Equal(t, "what the run on the other card was told", b.Read("next.said"), "")
}

func TestRunsThatHaveOnlyTheOuterVariableAreToldToo(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	_, outer := b.Hold("outer", "--gpus", "2")
	tmux := b.With("DIBS_HOLD=" + string(outer.Hold))
	first, one := tmux.Hold("first")
	second, two := tmux.Hold("second")
	harness.Equal(t, "the cards, and what they were told", one.Cards+" "+two.Cards+first.Stderr()+second.Stderr(), "atlas/0 atlas/1")
	tmux.Run("third").Says(harness.Crowded)
	first.Says(harness.Crowded)
}

func TestTimedReservationsInsideARunAreToldOfEachOther(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=4")
	b.Dibs(0, "run", "--", "sh", "-c", "dibs reserve --for 10m --lane a 2>a.said && dibs reserve --for 10m --lane b").Says("this reservation shares a card")
	harness.Equal(t, "that the first was told", strings.Contains(b.Read("a.said"), "shares a card"), false)
}

func TestWorkByHandIsSparedInAContainer(t *testing.T) {
	for name, apps := range map[string]string{"a foreign pid": "GPU-aaaa, 4100000, 8990, [Not Found]\n", "no process": ""} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewProbedBox(t)
			b.Reserve("--for", "2h", "--gpu", "0", "--mem", "10G", "--lane", "mine")
			b.Hold("sharer", "--gpu", "0", "--mem", "4G", "--lane", "other")
			b.Write("tools/apps", apps)
			b.Write("tools/gpus", strings.Replace(harness.TwoCards, "aaaa, 24564, 3,", "aaaa, 24564, 9000,", 1))
			_, run := b.Hold("run", "--mem", "8G", "--lane", "mine")
			harness.Equal(t, "the card", run.Cards, "atlas/1")
		})
	}
}

func TestMemoryThatAJobLeftBehindIsNotTakenForWorkByHand(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Reserve("--for", "2h", "--gpu", "0", "--lane", "mine")
	_, first := b.Hold("first", "--lane", "mine")
	b.Submit("second", "--lane", "mine")
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "aaaa, 24564, 3,", "aaaa, 24564, 9000,", 1))
	b.End("first")
	b.AwaitDeath(first.Parent)
	b.Dibs(0, "status")
	b.Write("tools/gpus", harness.TwoCards)
	harness.Equal(t, "the second job's card", b.Started("second").Cards, "atlas/0")
}
