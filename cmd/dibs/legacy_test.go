//go:build linux || (windows && wine)

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const oldLine = "judge | 2026-09-05 15:18 | two hundred rows\n"

// harness starts a process as a legacy lane would, and returns the line that it would write.
func (b *box) harness() (line string, process lease.Process) {
	b.t.Helper()
	const name = "harness"
	process = b.outsider(name).Process
	started, _ := holder.Started(process)
	fileTime := started.Latest.UnixNano()/100 + 116444736000000000
	return fmt.Sprintf("%s since %s for a bench run pid=%d started=%d\n", name, time.Now().Format(time.RFC3339), process.PID, fileTime), process
}

func (b *box) ageLock(by time.Duration) {
	b.t.Helper()
	must(b.t, os.Chtimes(b.path("gpu.lock"), time.Time{}, time.Now().Add(-by)))
}

func (b *box) inspect(code int) render.Inspection {
	b.t.Helper()
	return decode[render.Inspection](b.dibs(code, "legacy", "inspect", "gpu.lock", "--json"))
}

func (b *box) cutOver() *box {
	b.t.Helper()
	b.dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(0, "legacy", "cutover", "gpu.lock")
	return b
}

func (b *box) legacyHolder() protocol.Holder {
	b.t.Helper()
	for _, h := range b.card(0).Holders {
		if h.Kind == lease.Legacy {
			return h
		}
	}
	b.t.Fatal("there is no legacy holder")
	return protocol.Holder{}
}

func (b *box) forceLine() {
	b.t.Helper()
	b.dibs(0, "release", string(b.legacyHolder().Hold), "--force", "--reason", "it finished at 20:18")
}

func TestFiveHourOldLineWithNoPidKeepsAWaiterWaiting(t *testing.T) {
	b := newBox(t, shortTTL)
	b.write("gpu.lock", oldLine)
	b.ageLock(5 * time.Hour)
	b.dibs(0, "legacy", "import", "gpu.lock").says("undecidable")
	b.enqueue("next").says("gpu.lock by lane judge", "two hundred rows", "names no process", "--force")
	b.dibs(exitCannotDecide, "check", "--lane", "judge")
	contains(t, b.status().Queue[0].Reason, "gpu.lock by lane judge")
	b.dibs(0, "stop")
	b.throughout(threeLifetimes/2, func() { b.stillWaits("next") })

	// Nothing but the file's removal prompts the grant.
	must(t, os.Remove(b.path("gpu.lock")))
	b.started("next")
}

func TestLiveLaneKeepsItsCardAndItsDeathLeavesTheFileAlone(t *testing.T) {
	b := newBox(t)
	line, process := b.harness()
	b.write("gpu.lock", line)
	equal(t, "the pid", *b.inspect(exitNotNow).PID, process.PID)
	b.dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(exitNotNow, "run", "--no-wait", "--despite-busy", "--", "true").says("lane harness", "alive")
	b.dibs(0, "stop")
	contains(t, b.legacyHolder().Reason, "the line was matched to that process")

	b.enqueue("next")
	b.kill(process)
	b.startsAlone("next")
	equal(t, "the file", b.read("gpu.lock"), line)
	equal(t, "the verdict", *b.inspect(0).Verdict, lease.Dead)
}

func TestWatchOutlastsTheCoordinatorAndEitherFolder(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"home/data", "home/run"} {
		t.Run(lost, func(t *testing.T) {
			b := newBox(t, "DIBS_CARDS=2")
			b.dibs(0, "legacy", "import", "gpu.lock", "--gpu", "1")
			b.kill(b.coordinator())
			must(t, os.RemoveAll(b.path(lost)))
			b.write("gpu.lock", oldLine)
			b.dibs(exitCannotDecide, "check", "--gpu", "1")
			b.dibs(0, "check", "--gpu", "0")
		})
	}
}

func TestForceDismissesExactlyThatLine(t *testing.T) {
	b := newBox(t)
	b.write("gpu.lock", oldLine)
	b.ageLock(time.Hour)
	b.dibs(0, "legacy", "import", "gpu.lock")
	id := string(b.legacyHolder().Hold)
	b.dibs(exitNotNow, "release", id).says("--force")
	b.forceLine()
	b.dibs(0, "stop")
	b.dibs(0, "run", "--no-wait", "--", "true")
	equal(t, "the file", b.read("gpu.lock"), oldLine)
	ended := b.history()[0]
	equal(t, "the ending", fmt.Sprint(ended.Kind, " ", ended.How, " ", ended.Verdict, " ", *ended.ForceReason), "legacy forced undecidable it finished at 20:18")

	// The same words, written anew, are a new line.
	b.write("gpu.lock", oldLine)
	b.dibs(exitCannotDecide, "check")
	// A force that was meant for the old line does not hit the one that replaced it.
	b.write("gpu.lock", "bench | 2026-09-05 20:23 | bench run\n")
	b.dibs(exitFailed, "release", id, "--force", "--reason", "too late")
	b.dibs(exitCannotDecide, "check")
}

func TestForeignLineDuringAHoldIsAConflict(t *testing.T) {
	t.Parallel()
	for _, mode := range []lease.Mode{lease.Observe, lease.Own} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBox(t)
			if b.dibs(0, "legacy", "import", "gpu.lock"); mode == lease.Own {
				b.cutOver()
			}
			wrapper, job := b.hold("first")
			b.enqueue("next")
			line, process := b.harness()
			must(t, os.WriteFile(b.path("gpu.lock"), []byte(line), 0o644))

			wrapper.says("conflict: lane harness has taken", "nothing was killed")
			equal(t, "conflict", b.legacyHolder().Conflict, true)
			contains(t, b.dibs(0, "status").stdout(), "in conflict")
			equal(t, "the lines in the log", strings.Count(b.read("home/logs/coordinator.log"), "conflict"), 1)
			equal(t, "the two", fmt.Sprint(holder.Judge(job.Process).Verdict, holder.Judge(process).Verdict), "alive alive")

			b.end("first")
			wrapper.exits(0)
			b.stillWaits("next")
			equal(t, "the file", b.read("gpu.lock"), line)
		})
	}
}

func TestScriptThatTakesTheOldLockInsideItsOwnRunIsNoConflict(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "legacy", "import", "gpu.lock")
	_, job := b.hold("first")
	started, _ := holder.Started(job.Process)
	b.write("gpu.lock", fmt.Sprintf("lane=first pid=%d born=%d\n", job.Process.PID, started.Latest.UnixMilli()))
	equal(t, "conflict", b.legacyHolder().Conflict, false)
}

func TestCutoverRefusesWhileAForeignLineMayBeLive(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "legacy", "import", "gpu.lock")
	line, process := b.harness()
	for _, content := range []string{oldLine, "", line} {
		b.write("gpu.lock", content)
		b.dibs(exitNotNow, "legacy", "cutover", "gpu.lock").says("--force")
		b.dibs(exitNotNow, "legacy", "forget", "gpu.lock")
		equal(t, "the mode", b.status().Legacy[0].Mode, lease.Observe)
	}

	// A dead line stays until dibs needs its place, and is then kept beside it.
	b.kill(process)
	b.dibs(0, "legacy", "cutover", "gpu.lock")
	equal(t, "the file", b.read("gpu.lock"), line)
	contains(t, b.dibs(0, "run", "--lane", "judge", "--", "cat", "gpu.lock").stdout(), "lane=judge")
	equal(t, "the old line", b.read("gpu.lock.displaced"), line)
}

func TestOwnLineIsThereBeforeTheCommandAndUntilTheTreeEnds(t *testing.T) {
	b := newBox(t).cutOver()
	wrapper, job := b.hold("judge", "--note", "200 rows ‑ pid=1\n", "--", "-child", "hidden")
	b.started("judge-child")
	line := b.inspect(exitNotNow)
	equal(t, "the line", fmt.Sprint(*line.Lane, *line.PID, *line.Note), fmt.Sprint("judge", job.Parent.PID, "200 rows ‑ pid=1\n"))
	equal(t, "the number of holders", len(b.card(0).Holders), 1)

	// A crash of the command ends nothing while its child lives.
	b.kill(job.Process)
	wrapper.exits(137)
	b.inspect(exitNotNow)
	// With its keeper gone, the line must not name a dead pid.
	b.kill(job.Parent)
	b.await("the line names no process", func() bool { return !strings.Contains(b.read("gpu.lock"), " pid=") })
	b.inspect(exitCannotDecide)

	next := b.start("run", "--lane", "next", "--", "cat", "gpu.lock").says("waiting")
	b.end("judge-child")
	contains(t, next.exits(0).stdout(), "lane=next")
	equal(t, "the verdict", b.inspect(0).Verdict, nil)
}

func TestOwnLineIsRecognisedByTheNextCoordinator(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"nothing", "home/data"} {
		t.Run(lost, func(t *testing.T) {
			b := newBox(t).cutOver()
			b.reserve("--for", "1h", "--lane", "judge")
			equal(t, "the pid of a timed reservation", b.inspect(exitCannotDecide).PID, nil)
			b.status()
			b.kill(b.coordinator())
			must(t, os.RemoveAll(b.path(lost)))
			b.dibs(0, "run", "--lane", "judge", "--no-wait", "--", "true")

			// Somebody deletes it by mistake.
			must(t, os.Remove(b.path("gpu.lock")))
			b.await("the line is back", func() bool { return b.read("gpu.lock") != "" })
			b.dibs(0, "release", "--lane", "judge")
			equal(t, "the verdict", b.inspect(0).Verdict, nil)
		})
	}
}

func TestCutoverAndForgetDuringAHold(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	b.cutOver()
	equal(t, "the lane", *b.inspect(exitNotNow).Lane, "first")
	b.dibs(0, "legacy", "forget", "gpu.lock")
	equal(t, "the verdict", b.inspect(0).Verdict, nil)
	b.dibs(0, "stop")
	equal(t, "the number of locks", len(b.status().Legacy), 0)
}

func TestDismissedLineIsNeverReplaced(t *testing.T) {
	b := newBox(t).cutOver()
	b.write("gpu.lock", oldLine)
	b.forceLine()
	equal(t, "the file under a run", b.dibs(0, "run", "--no-wait", "--", "cat", "gpu.lock").stdout(), oldLine)
	equal(t, "the file after it", b.read("gpu.lock"), oldLine)
	contains(t, b.dibs(0, "status").stdout(), "cannot see dibs's holds until")
}

func TestNoCommandStartsIfItsLineCannotBeWritten(t *testing.T) {
	b := newBox(t)
	b.write("locks/keep", "")
	b.dibs(0, "legacy", "import", "locks/gpu.lock")
	b.dibs(0, "legacy", "cutover", "locks/gpu.lock")
	must(t, os.RemoveAll(b.path("locks")))
	b.run("first").exits(exitFailed).says("cannot write", filepath.Join("locks", "gpu.lock"))
	b.notStarted("first")
	b.leavesNoHold()
}

func (b *box) leavesNoHold() {
	b.t.Helper()
	status := b.status()
	equal(b.t, "the holders and waiters", len(status.Cards[0].Holders)+len(status.Queue), 0)
}

func TestConfigChangesAStoredDialectKeyByKey(t *testing.T) {
	b := newBox(t)
	b.write("gpu.lock", "lane=a pid=4194996\n")
	b.with("DIBS_LEGACY_TRUST_PID=false").dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(0, "stop")
	b.with("DIBS_LEGACY_STALE_AFTER=6h").dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(exitCannotDecide, "check")
	b.with("DIBS_LEGACY_TRUST_PID=true").dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(0, "check")
}

func TestLineThatNamesTheCallersOwnParentStillBlocks(t *testing.T) {
	b := newBox(t)
	self, _ := holder.Identify(lease.PID(os.Getpid()))
	started, _ := holder.Started(self)
	b.write("gpu.lock", fmt.Sprintf("lane=judge pid=%d born=%d\n", self.PID, started.Latest.Unix()))
	b.dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(exitNotNow, "check", "--lane", "judge")
	b.dibs(exitNotNow, "run", "--lane", "judge", "--no-wait", "--", "true")
}
