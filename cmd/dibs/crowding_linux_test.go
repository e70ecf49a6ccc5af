package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

// These tests are about work that may share a card with its owner's other work, but never in silence.

const besideWork, crowded = "beside work by hand", "this run shares a card with another"

func TestWorkByHandKeepsItsLanesOtherWorkOffTheReservationWhileACardIsFree(t *testing.T) {
	b := newProbedBox(t)
	id := b.reserve("--for", "2h", "--gpu", "0", "--lane", "mine")
	// No probe has seen this yet.
	b.computes("GPU-aaaa", b.with("DIBS_HOLD="+id).outsider("notebook").Process)

	b.submit("elsewhere", "--lane", "mine")
	equal(t, "the job's card", b.started("elsewhere").Cards, "atlas/1")
	equal(t, "its notices", len(b.show("elsewhere").Notices), 0)

	b.dibs(0, "run", "--lane", "mine", "--", "true").says("no other card that it may use was free", besideWork, id, "another --lane")
	b.dibs(0, "submit", "--id", "joined", "--lane", "mine", "--", "job", b.jobs, "joined").says(besideWork)
	equal(t, "the second job's card", b.started("joined").Cards, "atlas/0")
	contains(t, b.dibs(0, "status").stdout(), "warning: job "+string(b.show("joined").ID)+" runs "+besideWork)
	b.end("joined", "elsewhere")
	b.awaitJob("joined", lease.Succeeded)
	b.dibs(0, "stop")
	contains(t, b.dibs(0, "show", "joined").stdout(), besideWork)

	// What is started from the reservation's own shell is meant to be there.
	b.awaitState(1, lease.CardFree)
	shell := b.with("DIBS_HOLD=" + id)
	shell.submit("meant", "--lane", "mine")
	equal(t, "the third job's card", b.started("meant").Cards, "atlas/0")
	equal(t, "its notices", len(b.show("meant").Notices), 0)
}

func TestWorkByHandOnAnotherBoxIsSparedToo(t *testing.T) {
	atlas := newProbedBox(t, labTTL).sibling("atlas").found()
	borg := atlas.sibling("borg", "DIBS_CARDS=1").join(atlas)
	atlas.reserve("--for", "2h", "--gpu", "0", "--lane", "mine")
	atlas.computes("GPU-aaaa", atlas.outsider("notebook").Process)
	_, first := borg.hold("first", "--box", "atlas", "--lane", "mine")
	equal(t, "the card", first.Cards, "atlas/1")
	borg.dibs(0, "run", "--box", "atlas", "--lane", "mine", "--", "true").says(besideWork)
}

func TestJobThatIsSubmittedInsideARunIsNotNestedInIt(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	_, outer := b.hold("outer")
	b.with("DIBS_HOLD=" + string(outer.Hold)).submit("inner")
	equal(t, "the job's card", b.started("inner").Cards, "atlas/1")
}

// innerRuns is a script that starts a run for each line that is added to the file orders: a name, and then flags. Each one's messages go to NAME.said.
const innerRuns = `tail -n +1 -f orders | while read -r name flags; do dibs run $flags -- job "$0" $name 2>$name.said & done`

func (b *box) startInner(name, flags string) jobFacts {
	b.t.Helper()
	appendLine(b.path("orders"), name+" "+flags)
	return b.started(name)
}

func (b *box) awaitCrowding(names ...string) {
	b.t.Helper()
	for _, name := range names {
		b.await(name+" is told", func() bool { return strings.Contains(b.read(name+".said"), crowded) })
		contains(b.t, b.read(name+".said"), "dibs submit", "--gpus N")
		equal(b.t, "the number of times that "+name+" is told", strings.Count(b.read(name+".said"), crowded), 1)
	}
}

func TestInnerRunsThatOverlapAreEachTold(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=4")
	b.write("orders", "")
	b.dibs(0, "submit", "--", "sh", "-c", innerRuns, b.jobs)
	for _, name := range []string{"a", "b", "c", "d"} {
		equal(t, "the card of "+name, b.startInner(name, "").Cards, "atlas/0")
	}
	b.awaitCrowding("d", "c", "b", "a")
}

func TestInnerRunsAreDealtVacantCardsAndKnownToTheNextCoordinator(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	b.write("orders", "")
	b.start("run", "--gpus", "2", "--", "sh", "-c", innerRuns, b.jobs)
	long, brief := b.startInner("long", "--gpus 1"), b.startInner("brief", "--gpus 1")
	b.end("brief")
	b.awaitDeath(brief.Parent)
	next := b.startInner("next", "--gpus 1")
	equal(t, "the cards", fmt.Sprint(long.Cards, " ", brief.Cards, " ", next.Cards), "atlas/0 atlas/1 atlas/1")
	equal(t, "what they were told", b.read("long.said")+b.read("brief.said")+b.read("next.said"), "")

	b.crash()
	b.startInner("late", "--gpu 0")
	b.awaitCrowding("late", "long")
	equal(t, "what the run on the other card was told", b.read("next.said"), "")
}

func TestRunsThatHaveOnlyTheOuterVariableAreToldToo(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	_, outer := b.hold("outer", "--gpus", "2")
	tmux := b.with("DIBS_HOLD=" + string(outer.Hold))
	first, one := tmux.hold("first")
	second, two := tmux.hold("second")
	equal(t, "the cards, and what they were told", one.Cards+" "+two.Cards+first.stderr()+second.stderr(), "atlas/0 atlas/1")
	tmux.run("third").says(crowded)
	first.says(crowded)
}

func TestTimedReservationsInsideARunAreToldOfEachOther(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=4")
	b.dibs(0, "run", "--", "sh", "-c", "dibs reserve --for 10m --lane a 2>a.said && dibs reserve --for 10m --lane b").says("this reservation shares a card")
	equal(t, "that the first was told", strings.Contains(b.read("a.said"), "shares a card"), false)
}

func TestWorkByHandIsSparedInAContainer(t *testing.T) {
	for name, apps := range map[string]string{"a foreign pid": "GPU-aaaa, 4100000, 8990, [Not Found]\n", "no process": ""} {
		t.Run(name, func(t *testing.T) {
			b := newProbedBox(t)
			b.reserve("--for", "2h", "--gpu", "0", "--mem", "10G", "--lane", "mine")
			b.hold("sharer", "--gpu", "0", "--mem", "4G", "--lane", "other")
			b.write("tools/apps", apps)
			b.write("tools/gpus", strings.Replace(twoCards, "aaaa, 24564, 3,", "aaaa, 24564, 9000,", 1))
			_, run := b.hold("run", "--mem", "8G", "--lane", "mine")
			equal(t, "the card", run.Cards, "atlas/1")
		})
	}
}

func TestMemoryThatAJobLeftBehindIsNotTakenForWorkByHand(t *testing.T) {
	b := newProbedBox(t)
	b.reserve("--for", "2h", "--gpu", "0", "--lane", "mine")
	_, first := b.hold("first", "--lane", "mine")
	b.submit("second", "--lane", "mine")
	b.write("tools/gpus", strings.Replace(twoCards, "aaaa, 24564, 3,", "aaaa, 24564, 9000,", 1))
	b.end("first")
	b.awaitDeath(first.Parent)
	b.dibs(0, "status")
	b.write("tools/gpus", twoCards)
	equal(t, "the second job's card", b.started("second").Cards, "atlas/0")
}
