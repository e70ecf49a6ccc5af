package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

// clean deletes the files that a cleaner of /tmp would find old.
func (b *box) clean() {
	b.t.Helper()
	b.spawn(b.command("find", "home/run/journal", "home/run/lifelines", "-type", "f", "-delete")).exits(0)
}

// loseStore has the next coordinator start as another user's would.
func (b *box) loseStore() {
	b.t.Helper()
	must(b.t, os.Rename(b.data(""), b.path("first-users-data")))
}

func (b *box) journaled(hold string) bool { return exists(b.path("home/run/journal/" + hold)) }

// recorded reports whether a hold's keeper has listed its processes, which it does after it has read its entry.
func (b *box) recorded(hold string) bool {
	return strings.Contains(b.read("home/run/lifelines/"+hold), "descendants")
}

func TestCoordinatorPutsBackWhatACleanerDeletes(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(b *box, coordinator lease.Process){
		"it is stopped at once": func(b *box, _ lease.Process) {
			b.clean()
			b.dibs(0, "stop")
		},
		"it is killed later": func(b *box, coordinator lease.Process) {
			b.clean()
			b.await("doctor tells of it", func() bool { return strings.Contains(b.dibs(0, "doctor").stdout(), "deleted files of live holds") })
			b.kill(coordinator)
		},
		"the whole run folder goes": func(b *box, coordinator lease.Process) {
			must(b.t, os.Rename(b.home+"/run", b.path("cleaned")))
			b.awaitDeath(coordinator)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t, "DIBS_CARDS=5")
			run, _ := b.hold("run")
			b.submit("job")
			b.started("job")
			b.reserve("--for", "1h", "--lane", "timed")
			b.reserve("--pid", fmt.Sprint(b.outsider("adopted").Process.PID))
			b.write("gpu.lock", oldLine)
			b.dibs(0, "legacy", "import", "gpu.lock", "--gpu", "4")
			b.dibs(exitNotNow, "drain", "--wait", "1ms")

			then(b, b.coordinator())
			b.loseStore()
			for _, card := range b.status().Cards {
				equal(t, "the holders of "+card.ID, len(card.Holders), 1)
			}
			b.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("draining")
			b.dibs(0, "resume")
			b.enqueue("next")
			b.end("run")
			run.exits(0)
			equal(t, "the next run's card", b.started("next").Cards, "atlas/0")
		})
	}
}

func TestKeeperPutsBackItsEntryWhileNoCoordinatorRuns(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	wrapper, run := b.hold("run")
	job := b.submit("job")
	holds := []string{string(run.Hold), job}
	for _, hold := range holds {
		b.await("its keeper has looked round", func() bool { return b.recorded(hold) })
	}
	b.kill(b.coordinator(), wrapper.identity)
	b.clean()
	_ = os.Remove(b.path("home/run/journal")) // a keeper may have been quicker
	b.await("both entries are back", func() bool { return b.journaled(holds[0]) && b.journaled(holds[1]) })
	b.loseStore()
	b.enqueue("next")
	b.end("job")
	equal(t, "the next run's card", b.started("next").Cards, "atlas/1")
}

func TestKeeperDoesNotUndoAForce(t *testing.T) {
	b := newBox(t)
	_, run := b.hold("run")
	b.await("its keeper has looked round", func() bool { return b.recorded(string(run.Hold)) })
	b.dibs(0, "release", string(run.Hold), "--force", "--reason", "it is stuck")
	b.dibs(0, "stop")
	b.await("the keeper has put its entry back", func() bool { return b.journaled(string(run.Hold)) })
	b.dibs(0, "run", "--no-wait", "--", "true")
	equal(t, "that the entry is there", b.journaled(string(run.Hold)), false)
}

func TestReservationWhoseEntryAloneIsLostIsNotTakenForOneThatNobodyHeardOf(t *testing.T) {
	b := newBox(t)
	b.reserve("--pid", fmt.Sprint(b.outsider("server").Process.PID))
	id := string(b.card(0).Holders[0].Hold)
	b.dibs(0, "stop")
	must(t, os.Remove(filepath.Join(b.home, "run/journal", id)))
	b.dibs(exitNotNow, "run", "--no-wait", "--", "true")
}
