//go:build upgrade

package releases

import (
	"fmt"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

var demands = []string{"--model a100", "--min-mem 40G", "--gpus 2 --linked", "--gpus all", "--cpus 1", "--ram 1G"}

// newMixedPair has this build on atlas and the released one on borg. Both have two cards that would meet each of demands.
func newMixedPair(t *testing.T) (atlas, borg *harness.Box) {
	t.Helper()
	base := harness.NewBox(t, harness.LabTTL, harness.AcceptRemote).Ordinary()
	atlas, borg = linkedPair(base.Sibling("atlas")).Found(), linkedPair(installing(base.Sibling("borg"), *released))
	borg.Join(atlas)
	atlas.AwaitCard("borg/1", lease.CardFree)
	borg.AwaitCard("atlas/1", lease.CardFree)
	return atlas, borg
}

func linkedPair(b *harness.Box) *harness.Box {
	b = b.Fitted(harness.A100, harness.A100)
	b.Write(b.Tool("topo"), "\tGPU0\tGPU1\nGPU0\t X \tNV4\nGPU1\tNV4\t X \n")
	return b
}

func TestUpgradedCommandSendsNoDemandToTheReleasedCoordinator(t *testing.T) {
	b := installing(harness.NewBox(t, "DIBS_CARDS=2"), *released)
	b.Hold("holder", "--gpu", "0")
	b.Submit("job", "--gpu", "0")
	upgrade(b)
	for _, flags := range demands {
		for _, line := range []string{"run %s -- true", "submit %s -- true", "reserve --for 1h %s", "check %s", "update job %s"} {
			b.Line(harness.ExitProtocol, fmt.Sprintf(line, flags)).Says("dibs stop")
		}
	}
	for _, line := range []string{"check --gpus 2", "drain --gpu 1", "drain --reason why", "resume --gpu 1"} {
		b.Line(harness.ExitProtocol, line).Says("dibs stop")
	}
	b.Agent().Refused("reserve", `"model":"a100"`, "older dibs")
	b.Line(0, "status --groups")
	harness.Equal(t, "what has run, and what waits", b.Past()+b.Queue(), "job")
	b.Gets("", "1")
}

func TestUpgradedBoxGivesTheReleasedOneNoDemand(t *testing.T) {
	atlas, borg := newMixedPair(t)
	held := atlas.Reserve("--for", "1h", "--gpus", "2", "--lane", "other")
	var waiting []string
	for _, flags := range demands {
		for _, line := range []string{"run --box borg %s -- true", "submit --box borg %s -- true", "reserve --box borg --for 1h %s", "check --box borg %s"} {
			atlas.Line(harness.ExitProtocol, fmt.Sprintf(line, flags)).Says("borg", "older dibs")
		}
		id := fmt.Sprint("job", len(waiting))
		atlas.Line(0, fmt.Sprintf("submit --id %s --anywhere %s -- true", id, flags))
		atlas.Line(harness.ExitProtocol, "update "+id+" --box borg").Says("older dibs")
		waiting = append(waiting, id)
	}
	atlas.Line(harness.ExitProtocol, "drain --gpu borg/0").Says("older dibs")

	// A job that the released box could have taken is withdrawn from it as it gets a demand.
	theirs := borg.Reserve("--for", "1h", "--gpus", "2", "--lane", "other")
	atlas.Line(0, "submit --id changed --anywhere -- true")
	atlas.Line(0, "update changed --model a100")
	atlas.Line(0, "submit --id sent --box borg -- true")
	atlas.Line(harness.ExitProtocol, "update sent --model a100").Says("older dibs")
	borg.Dibs(0, "release", theirs)
	atlas.Line(0, "wait sent")
	borg.Gets("--gpus 2", "0,1")

	atlas.Dibs(0, "release", held)
	for _, id := range append(waiting, "changed") {
		harness.Contains(t, atlas.AwaitJob(id, lease.Succeeded).Cards[0], "atlas/")
	}
}

func TestUpgradedBoxKeepsADrainedCardThatTheReleasedOneKnowsNothingOf(t *testing.T) {
	atlas, borg := newMixedPair(t)
	atlas.Dibs(0, "drain", "--gpu", "0", "--reason", "new fan")
	borg.Line(0, "drain atlas")
	atlas.AwaitState(1, lease.CardDraining)
	borg.Line(0, "resume atlas")
	atlas.AwaitState(1, lease.CardFree)
	harness.Contains(t, atlas.Card(0).Reason, "new fan")
	borg.Gets("--box atlas", "atlas/1")
	// The released box takes the card for free, and so the lack of a grant for silence.
	borg.Line(harness.ExitCannotDecide, "run --no-wait --gpu atlas/0 -- true")

	atlas.Line(0, "stop")
	harness.Contains(t, atlas.Serve().AwaitCard("atlas/0", lease.CardDraining).Reason, "new fan")
	atlas.Line(0, "resume --gpu 0")
	borg.Line(0, "drain atlas")
	borg.Line(0, "resume atlas")
	atlas.Gets("--gpus all", "0,1")
}

func TestUpgradedBoxKeepsTheCoresOfAReservationThatTheReleasedOneExtends(t *testing.T) {
	atlas, borg := newMixedPair(t)
	id := atlas.Reserve("--for", "1h", "--cpus", "1", "--ram", "1G")
	for _, restart := range []func(){func() {}, func() { atlas.Line(0, "stop"); atlas.Serve() }} {
		before := *atlas.AwaitCard("atlas/0", lease.CardHeld).Holders[0].Deadline
		borg.Await("it is extended", func() bool { p := borg.Start("extend", id, "--for", "1h"); <-p.Done; return p.Code == 0 })
		restart()
		holder := atlas.AwaitCard("atlas/0", lease.CardHeld).Holders[0]
		harness.Equal(t, "the reservation", fmt.Sprint(holder.Deadline.Sub(before), ", ", holder.Amounts()), "1h0m0s, 1 core and 1 GiB of RAM")
	}
}
