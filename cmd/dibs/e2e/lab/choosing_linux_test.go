package lab

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestDemandsFindTheBoxThatCanMeetThem(t *testing.T) {
	base := harness.NewBox(t, harness.LabTTL, harness.AcceptRemote, "DIBS_GPU_EXCLUDE=borg/0").Ordinary()
	atlas := base.Sibling("atlas", "DIBS_RESOURCES_CPUS=4").Fitted(harness.RTX4090, harness.RTX4090).Found()
	borg := base.Sibling("borg", "DIBS_RESOURCES_CPUS=16").Fitted(harness.A10, harness.A100, harness.A100)
	borg.Write(borg.Tool("topo"), "\tGPU0\tGPU1\tGPU2\nGPU0\t X \tSYS\tSYS\nGPU1\tSYS\t X \tNV4\nGPU2\tSYS\tNV4\t X \n")
	borg.Join(atlas)
	atlas.AwaitCard("borg/2", lease.CardFree)
	for flags, want := range map[string]string{
		"--model a100": "borg/1", "--model 4090": "atlas/0", "--min-mem 40G --gpus all": "borg/1,borg/2", "--gpus 2 --linked": "borg/1,borg/2", "--cpus 5": "borg/1",
	} {
		harness.Equal(t, "the choice for "+flags, atlas.Output("echo $DIBS_GPUS", strings.Fields("--anywhere "+flags)...), want+"\n")
	}
	atlas.Line(harness.ExitUsage, "submit --anywhere --model a10 -- true").Says("2 NVIDIA GeForce RTX 4090", "2 NVIDIA A100")
	atlas.Line(harness.ExitUsage, "run --model a100 -- true").Says("borg could meet it")
	atlas.Line(harness.ExitUsage, "run --gpu borg/0 -- true").Says("gpu.exclude")
	atlas.Line(0, "check --box borg --gpus 2 --linked --cpus 16")
	atlas.Gets("--box borg --gpus 2 --linked", "borg/1,borg/2")
	harness.Contains(t, atlas.Line(0, "status --groups").Stdout(), "NVLink", "borg: 0 of 16 cores")
	harness.Equal(t, "that doctor takes another box's card for a mistake", strings.Contains(atlas.Line(0, "doctor").Stdout(), "no card of this box"), false)

	atlas.Submit("moved", "--anywhere", "--model", "4090", "--paused")
	atlas.Line(0, "update moved --model a100 --paused=false")
	harness.Equal(t, "the card after an update", atlas.Started("moved").Cards, "borg/1")
}

func TestOneBoxKeepsCardsForAJobWhichOutlivesAHolderThatNeverEnds(t *testing.T) {
	base := harness.NewBox(t, harness.LabTTL, harness.AcceptRemote, "DIBS_CARDS=2").Ordinary()
	atlas := base.Sibling("atlas").Found()
	boxes := map[string]*harness.Box{"atlas": atlas, "borg": atlas.Sibling("borg").Join(atlas)}
	for name, b := range boxes {
		b.Hold(name + "-first")
	}
	atlas.Submit("pair", "--anywhere", "--gpus", "2")
	var keeping, other string
	atlas.Await("both boxes see one of them keep a card", func() bool {
		var kept []string
		for _, card := range slices.Concat(atlas.Status().Cards, boxes["borg"].Status().Cards) {
			if card.Kept {
				kept, keeping = append(kept, card.ID), card.Box
			} else if card.State == lease.CardFree {
				other = card.Box
			}
		}
		return len(kept) == 2 && kept[0] == kept[1]
	})
	harness.Equal(t, "the box that lists it", atlas.Status().Queue[0].Box, keeping)
	boxes[keeping].Line(harness.ExitNotNow, "run --no-wait -- true")
	atlas.Submit("single0", "--anywhere")
	harness.Equal(t, "the card of a later job", atlas.Started("single0").Cards, other+"/1")

	// From here on the other box always has a single job running and one waiting, so its cards are never free together by chance.
	running := []string{other + "-first", "single0"}
	atlas.Await("the pair has started", func() bool {
		next := fmt.Sprint("single", len(running))
		atlas.Submit(next, "--anywhere")
		atlas.End(running[len(running)-2])
		atlas.Await(next+" has started, or a card is kept", func() bool {
			return harness.Exists(atlas.Jobs+"/"+next+".started") || harness.Exists(atlas.Jobs+"/pair.started") || atlas.Sees(other+"/0").Kept || atlas.Sees(other+"/1").Kept
		})
		running = append(running, next)
		return harness.Exists(atlas.Jobs + "/pair.started")
	})
	harness.Equal(t, "its cards", atlas.Started("pair").Cards, other+"/0,"+other+"/1")
}

func TestCardThatAnotherBoxHasDrainedStaysOutThroughARestore(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_CARDS=3")
	atlas.AwaitCard("borg/2", lease.CardFree)
	atlas.Line(0, "drain borg --gpu 2")
	atlas.Line(0, "lab backup lab.dibs")
	atlas.Dibs(0, "drain", "--gpu", "borg/0", "--reason", "new fan")
	atlas.Line(0, "resume --gpu borg/2")
	borg.Gets("--gpus all", "1,2")
	atlas.Enqueue("waiter", "--gpu", "borg/0").Says("new fan")

	atlas.Line(0, "lab restore lab.dibs")
	atlas.AwaitCard("borg/2", lease.CardFree)
	harness.Contains(t, atlas.AwaitCard("borg/0", lease.CardDraining).Reason, "new fan")
	borg.Gets("--gpus all", "1,2")
	atlas.StillWaits("waiter")
	borg.Line(0, "resume --gpu 0")
	atlas.Started("waiter")
}
