//go:build linux || (windows && wine)

package legacy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestFiveHourOldLineWithNoPidKeepsAWaiterWaiting(t *testing.T) {
	b := harness.NewBox(t, harness.ShortTTL)
	b.Write("gpu.lock", harness.OldLine)
	b.AgeLock(5 * time.Hour)
	b.Dibs(0, "legacy", "import", "gpu.lock").Says("undecidable")
	b.Enqueue("next").Says("gpu.lock by lane judge", "two hundred rows", "names no process", "--force")
	b.Dibs(harness.ExitCannotDecide, "check", "--lane", "judge")
	harness.Contains(t, b.Status().Queue[0].Reason, "gpu.lock by lane judge")
	b.Dibs(0, "stop")
	b.Throughout(harness.ThreeLifetimes/2, func() { b.StillWaits("next") })

	// Nothing but the file's removal prompts the grant.
	harness.Must(t, os.Remove(b.Path("gpu.lock")))
	b.Started("next")
}

func TestLiveLaneKeepsItsCardAndItsDeathLeavesTheFileAlone(t *testing.T) {
	b := harness.NewBox(t)
	line, process := b.LegacyLane()
	b.Write("gpu.lock", line)
	harness.Equal(t, "the pid", *b.Inspect(harness.ExitNotNow).PID, process.PID)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--despite-busy", "--", "true").Says("lane harness", "alive")
	b.Dibs(0, "stop")
	harness.Contains(t, b.LegacyHolder().Reason, "the line was matched to that process")

	b.Enqueue("next")
	b.Kill(process)
	b.StartsAlone("next")
	harness.Equal(t, "the file", b.Read("gpu.lock"), line)
	harness.Equal(t, "the verdict", *b.Inspect(0).Verdict, lease.Dead)
}

func TestWatchOutlastsTheCoordinatorAndEitherFolder(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"home/data", "home/run"} {
		t.Run(lost, func(t *testing.T) {
			b := harness.NewBox(t, "DIBS_CARDS=2")
			b.Dibs(0, "legacy", "import", "gpu.lock", "--gpu", "1")
			b.Kill(b.Coordinator())
			harness.Must(t, os.RemoveAll(b.Path(lost)))
			b.Write("gpu.lock", harness.OldLine)
			b.Dibs(harness.ExitCannotDecide, "check", "--gpu", "1")
			b.Dibs(0, "check", "--gpu", "0")
		})
	}
}

func TestForceDismissesExactlyThatLine(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("gpu.lock", harness.OldLine)
	b.AgeLock(time.Hour)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	id := string(b.LegacyHolder().Hold)
	b.Dibs(harness.ExitNotNow, "release", id).Says("--force")
	b.ForceLine()
	b.Dibs(0, "stop")
	b.Dibs(0, "run", "--no-wait", "--", "true")
	harness.Equal(t, "the file", b.Read("gpu.lock"), harness.OldLine)
	ended := b.History()[0]
	harness.Equal(t, "the ending", fmt.Sprint(ended.Kind, " ", ended.How, " ", ended.Verdict, " ", *ended.ForceReason), "legacy forced undecidable it finished at 20:18")

	// The same words, written anew, are a new line.
	b.Write("gpu.lock", harness.OldLine)
	b.Dibs(harness.ExitCannotDecide, "check")
	// A force that was meant for the old line does not hit the one that replaced it.
	b.Write("gpu.lock", "bench | 2026-09-05 20:23 | bench run\n")
	b.Dibs(harness.ExitFailed, "release", id, "--force", "--reason", "too late")
	b.Dibs(harness.ExitCannotDecide, "check")
}

func TestForeignLineDuringAHoldIsAConflict(t *testing.T) {
	t.Parallel()
	for _, mode := range []lease.Mode{lease.Observe, lease.Own} {
		t.Run(string(mode), func(t *testing.T) {
			b := harness.NewBox(t)
			if b.Dibs(0, "legacy", "import", "gpu.lock"); mode == lease.Own {
				b.CutOver()
			}
			wrapper, job := b.Hold("first")
			b.Enqueue("next")
			line, process := b.LegacyLane()
			harness.Must(t, os.WriteFile(b.Path("gpu.lock"), []byte(line), 0o644))

			wrapper.Says("conflict: lane harness has taken", "nothing was killed")
			harness.Equal(t, "conflict", b.LegacyHolder().Conflict, true)
			harness.Contains(t, b.Dibs(0, "status").Stdout(), "in conflict")
			harness.Equal(t, "the lines in the log", strings.Count(b.Read("home/logs/coordinator.log"), "conflict"), 1)
			harness.Equal(t, "the two", fmt.Sprint(holder.Judge(job.Process).Verdict, holder.Judge(process).Verdict), "alive alive")

			b.End("first")
			wrapper.Exits(0)
			b.StillWaits("next")
			harness.Equal(t, "the file", b.Read("gpu.lock"), line)
		})
	}
}

func TestScriptThatTakesTheOldLockInsideItsOwnRunIsNoConflict(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	_, job := b.Hold("first")
	started, _ := holder.Started(job.Process)
	b.Write("gpu.lock", fmt.Sprintf("lane=first pid=%d born=%d\n", job.Process.PID, started.Latest.UnixMilli()))
	harness.Equal(t, "conflict", b.LegacyHolder().Conflict, false)
}

func TestCutoverRefusesWhileAForeignLineMayBeLive(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	line, process := b.LegacyLane()
	for _, content := range []string{harness.OldLine, "", line} {
		b.Write("gpu.lock", content)
		b.Dibs(harness.ExitNotNow, "legacy", "cutover", "gpu.lock").Says("--force")
		b.Dibs(harness.ExitNotNow, "legacy", "forget", "gpu.lock")
		harness.Equal(t, "the mode", b.Status().Legacy[0].Mode, lease.Observe)
	}

	// A dead line stays until dibs needs its place, and is then kept beside it.
	b.Kill(process)
	b.Dibs(0, "legacy", "cutover", "gpu.lock")
	harness.Equal(t, "the file", b.Read("gpu.lock"), line)
	harness.Contains(t, b.Dibs(0, "run", "--lane", "judge", "--", "cat", "gpu.lock").Stdout(), "lane=judge")
	harness.Equal(t, "the old line", b.Read("gpu.lock.displaced"), line)
}

func TestOwnLineIsThereBeforeTheCommandAndUntilTheTreeEnds(t *testing.T) {
	b := harness.NewBox(t).CutOver()
	wrapper, job := b.Hold("judge", "--note", "200 rows ‑ pid=1\n", "--", "-child", "hidden")
	b.Started("judge-child")
	line := b.Inspect(harness.ExitNotNow)
	harness.Equal(t, "the line", fmt.Sprint(*line.Lane, *line.PID, *line.Note), fmt.Sprint("judge", job.Parent.PID, "200 rows ‑ pid=1\n"))
	harness.Equal(t, "the number of holders", len(b.Card(0).Holders), 1)

	// A crash of the command ends nothing while its child lives.
	b.Kill(job.Process)
	wrapper.Exits(137)
	b.Inspect(harness.ExitNotNow)
	// With its keeper gone, the line must not name a dead pid.
	b.Kill(job.Parent)
	b.Await("the line names no process", func() bool { return !strings.Contains(b.Read("gpu.lock"), " pid=") })
	b.Inspect(harness.ExitCannotDecide)

	next := b.Start("run", "--lane", "next", "--", "cat", "gpu.lock").Says("waiting")
	b.End("judge-child")
	harness.Contains(t, next.Exits(0).Stdout(), "lane=next")
	harness.Equal(t, "the verdict", b.Inspect(0).Verdict, nil)
}

func TestOwnLineIsRecognisedByTheNextCoordinator(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"nothing", "home/data"} {
		t.Run(lost, func(t *testing.T) {
			b := harness.NewBox(t).CutOver()
			b.Reserve("--for", "1h", "--lane", "judge")
			harness.Equal(t, "the pid of a timed reservation", b.Inspect(harness.ExitCannotDecide).PID, nil)
			b.Status()
			b.Kill(b.Coordinator())
			harness.Must(t, os.RemoveAll(b.Path(lost)))
			b.Dibs(0, "run", "--lane", "judge", "--no-wait", "--", "true")

			// Somebody deletes it by mistake.
			harness.Must(t, os.Remove(b.Path("gpu.lock")))
			b.Await("the line is back", func() bool { return b.Read("gpu.lock") != "" })
			b.Dibs(0, "release", "--lane", "judge")
			harness.Equal(t, "the verdict", b.Inspect(0).Verdict, nil)
		})
	}
}

func TestCutoverAndForgetDuringAHold(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	b.CutOver()
	harness.Equal(t, "the lane", *b.Inspect(harness.ExitNotNow).Lane, "first")
	b.Dibs(0, "legacy", "forget", "gpu.lock")
	harness.Equal(t, "the verdict", b.Inspect(0).Verdict, nil)
	b.Dibs(0, "stop")
	harness.Equal(t, "the number of locks", len(b.Status().Legacy), 0)
}

func TestDismissedLineIsNeverReplaced(t *testing.T) {
	b := harness.NewBox(t).CutOver()
	b.Write("gpu.lock", harness.OldLine)
	b.ForceLine()
	harness.Equal(t, "the file under a run", b.Dibs(0, "run", "--no-wait", "--", "cat", "gpu.lock").Stdout(), harness.OldLine)
	harness.Equal(t, "the file after it", b.Read("gpu.lock"), harness.OldLine)
	harness.Contains(t, b.Dibs(0, "status").Prose(), "cannot see dibs's holds until")
}

func TestNoCommandStartsIfItsLineCannotBeWritten(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("locks/keep", "")
	b.Dibs(0, "legacy", "import", "locks/gpu.lock")
	b.Dibs(0, "legacy", "cutover", "locks/gpu.lock")
	harness.Must(t, os.RemoveAll(b.Path("locks")))
	b.Run("first").Exits(harness.ExitFailed).Says("cannot write", filepath.Join("locks", "gpu.lock"))
	b.NotStarted("first")
	b.LeavesNoHold()
}

func TestConfigChangesAStoredDialectKeyByKey(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("gpu.lock", "lane=a pid=4194996\n")
	b.With("DIBS_LEGACY_TRUST_PID=false").Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(0, "stop")
	b.With("DIBS_LEGACY_STALE_AFTER=6h").Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(harness.ExitCannotDecide, "check")
	b.With("DIBS_LEGACY_TRUST_PID=true").Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(0, "check")
}

func TestLineThatNamesTheCallersOwnParentStillBlocks(t *testing.T) {
	b := harness.NewBox(t)
	self, _ := holder.Identify(lease.PID(os.Getpid()))
	started, _ := holder.Started(self)
	b.Write("gpu.lock", fmt.Sprintf("lane=judge pid=%d born=%d\n", self.PID, started.Latest.Unix()))
	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(harness.ExitNotNow, "check", "--lane", "judge")
	b.Dibs(harness.ExitNotNow, "run", "--lane", "judge", "--no-wait", "--", "true")
}
