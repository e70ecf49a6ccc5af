package main

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestLineWrittenAMomentAgoIsNeverMissed(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "legacy", "import", "gpu.lock")
	for range 10 {
		b.write("gpu.lock", oldLine)
		b.dibs(exitNotNow, "run", "--no-wait", "--", "true")
		must(t, os.Remove(b.path("gpu.lock")))
		b.dibs(0, "run", "--no-wait", "--", "true")
	}
	// The holder's last act is to write a line, so it is there for the hand-off alone.
	first := b.start("run", "--", "sh", "-c", `job "$0" first; echo "$1" >gpu.lock`, b.jobs, oldLine)
	b.started("first")
	b.enqueue("next")
	b.end("first")
	first.exits(0)
	b.stillWaits("next")
}

// A lane that creates the file exclusively and dibs race for it. mkdir fails if both are on the card.
func TestOwnModeExcludesALaneThatStillWrites(t *testing.T) {
	b := newBox(t).cutOver()
	const work = "mkdir card && rmdir card"
	lane := b.spawn(b.command("sh", "-c", `while [ ! -e enough ]; do
		if (set -C; echo "old lane" >gpu.lock) 2>/dev/null; then `+work+` || exit 1; rm gpu.lock; echo; sleep 0.01; fi
	done`))
	for range 30 {
		b.dibs(0, "run", "--", "sh", "-c", work)
	}
	b.write("enough", "")
	equal(t, "that the lane had turns too", lane.exits(0).stdout() != "", true)
	equal(t, "the number of holds in the history", len(b.history()), 30)
	b.leavesNoHold()
}

func TestFlockedFileHoldsTheCardOnlyWhileItIsLocked(t *testing.T) {
	b := newBox(t, "DIBS_LEGACY_FLOCK=true")
	b.write("gpu.lock", "")
	b.dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(0, "check")
	b.dibs(exitUsage, "legacy", "cutover", "gpu.lock").says("held by flock")

	file, err := os.Open(b.path("gpu.lock"))
	must(t, err)
	defer file.Close()
	must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	b.enqueue("next").says("alive")
	must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_UN))
	b.started("next")
}

func TestForceDoesNotCoverTheNextHolderOfAFolderOrAFlock(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "legacy", "import", "gpu.lock")
	must(t, os.Mkdir(b.path("gpu.lock"), 0o755))
	b.forceLine()
	b.dibs(0, "check")
	must(t, errors.Join(os.Remove(b.path("gpu.lock")), os.Mkdir(b.path("gpu.lock"), 0o755)))
	b.dibs(exitCannotDecide, "check")

	if _, err := exec.LookPath("flock"); err != nil {
		return
	}
	must(t, os.Remove(b.path("gpu.lock")))
	b.spawn(b.command("flock", "gpu.lock", "job", b.jobs, "first"))
	b.started("first")
	b.spawn(b.command("flock", "gpu.lock", "job", b.jobs, "second"))
	b.forceLine()
	b.dibs(0, "check")
	b.end("first")
	b.started("second")
	b.dibs(exitNotNow, "check")
}

func TestOwnLineIsNeverAForeignHolder(t *testing.T) {
	b := newBox(t)
	must(t, os.Symlink(".", b.path("alias")))
	b.dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(0, "legacy", "cutover", "gpu.lock")
	b.dibs(0, "stop")
	b.with("DIBS_LEGACY_LOCKS="+b.path("alias/gpu.lock")).reserve("--for", "1h")
	appendLine(b.path("gpu.lock"), "")
	equal(t, "the number of holders", len(b.card(0).Holders), 1)
	b.dibs(0, "release")
	equal(t, "the verdict", b.inspect(0).Verdict, nil)
}

func TestLinkCannotBeOwned(t *testing.T) {
	b := newBox(t)
	b.write("real.lock", "lane=a pid=4194999\n")
	must(t, os.Symlink("real.lock", b.path("gpu.lock")))
	b.dibs(0, "legacy", "import", "gpu.lock")
	b.dibs(exitFailed, "legacy", "cutover", "gpu.lock").says("import the target instead")
}
