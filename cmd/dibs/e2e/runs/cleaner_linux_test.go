package runs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// clean deletes the files that a cleaner of /tmp would find old.
func clean(b *harness.Box) {
	b.T.Helper()
	b.Spawn(b.Command("find", "home/run/journal", "home/run/lifelines", "-type", "f", "-delete")).Exits(0)
}

// loseStore has the next coordinator start as another user's would.
func loseStore(b *harness.Box) {
	b.T.Helper()
	harness.Must(b.T, os.Rename(b.Data(""), b.Path("first-users-data")))
}

func journaled(b *harness.Box, hold string) bool {
	return harness.Exists(b.Path("home/run/journal/" + hold))
}

// recorded reports whether a hold's keeper has listed its processes, which it does after it has read its entry.
func recorded(b *harness.Box, hold string) bool {
	return strings.Contains(b.Read("home/run/lifelines/"+hold), "descendants")
}

func TestCoordinatorPutsBackWhatACleanerDeletes(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(b *harness.Box, coordinator lease.Process){
		"it is stopped at once": func(b *harness.Box, _ lease.Process) {
			clean(b)
			b.Dibs(0, "stop")
		},
		"it is killed later": func(b *harness.Box, coordinator lease.Process) {
			clean(b)
			b.Await("doctor tells of it", func() bool { return strings.Contains(b.Dibs(0, "doctor").Stdout(), "deleted files of live holds") })
			b.Kill(coordinator)
		},
		"the whole run folder goes": func(b *harness.Box, coordinator lease.Process) {
			harness.Must(b.T, os.Rename(b.Home+"/run", b.Path("cleaned")))
			b.AwaitDeath(coordinator)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewBox(t, "DIBS_CARDS=5")
			run, _ := b.Hold("run")
			b.Submit("job")
			b.Started("job")
			b.Reserve("--for", "1h", "--lane", "timed")
			b.Reserve("--pid", fmt.Sprint(b.Outsider("adopted").Process.PID))
			b.Write("gpu.lock", harness.OldLine)
			b.Dibs(0, "legacy", "import", "gpu.lock", "--gpu", "4")
			b.Dibs(harness.ExitNotNow, "drain", "--wait", "1ms")

			then(b, b.Coordinator())
			loseStore(b)
			for _, card := range b.Status().Cards {
				harness.Equal(t, "the holders of "+card.ID, len(card.Holders), 1)
			}
			b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("draining")
			b.Dibs(0, "resume")
			b.Enqueue("next")
			b.End("run")
			run.Exits(0)
			harness.Equal(t, "the next run's card", b.Started("next").Cards, "atlas/0")
		})
	}
}

func TestKeeperPutsBackItsEntryWhileNoCoordinatorRuns(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	wrapper, run := b.Hold("run")
	job := b.Submit("job")
	holds := []string{string(run.Hold), job}
	for _, hold := range holds {
		b.Await("its keeper has looked round", func() bool { return recorded(b, hold) })
	}
	b.Kill(b.Coordinator(), wrapper.Identity)
	clean(b)
	_ = os.Remove(b.Path("home/run/journal")) // a keeper may have been quicker
	b.Await("both entries are back", func() bool { return journaled(b, holds[0]) && journaled(b, holds[1]) })
	loseStore(b)
	b.Enqueue("next")
	b.End("job")
	harness.Equal(t, "the next run's card", b.Started("next").Cards, "atlas/1")
}

func TestKeeperDoesNotUndoAForce(t *testing.T) {
	b := harness.NewBox(t)
	_, run := b.Hold("run")
	b.Await("its keeper has looked round", func() bool { return recorded(b, string(run.Hold)) })
	b.Dibs(0, "release", string(run.Hold), "--force", "--reason", "it is stuck")
	b.Dibs(0, "stop")
	b.Await("the keeper has put its entry back", func() bool { return journaled(b, string(run.Hold)) })
	b.Dibs(0, "run", "--no-wait", "--", "true")
	harness.Equal(t, "that the entry is there", journaled(b, string(run.Hold)), false)
}

func TestReservationWhoseEntryAloneIsLostIsNotTakenForOneThatNobodyHeardOf(t *testing.T) {
	b := harness.NewBox(t)
	b.Reserve("--pid", fmt.Sprint(b.Outsider("server").Process.PID))
	id := string(b.Card(0).Holders[0].Hold)
	b.Dibs(0, "stop")
	harness.Must(t, os.Remove(filepath.Join(b.Home, "run/journal", id)))
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true")
}
