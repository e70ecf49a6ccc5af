package legacy

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestLineWrittenAMomentAgoIsNeverMissed(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	for range 10 {
		b.Write("gpu.lock", harness.OldLine)
		b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true")
		harness.Must(t, os.Remove(b.Path("gpu.lock")))
		b.Dibs(0, "run", "--no-wait", "--", "true")
	}
	// The holder's last act is to write a line, so it is there for the hand-off alone.
	first := b.Start("run", "--", "sh", "-c", `job "$0" first; echo "$1" >gpu.lock`, b.Jobs, harness.OldLine)
	b.Started("first")
	b.Enqueue("next")
	b.End("first")
	first.Exits(0)
	b.StillWaits("next")
}

// A lane that creates the file exclusively and dibs race for it. mkdir fails if both are on the card.
func TestOwnModeExcludesALaneThatStillWrites(t *testing.T) {
	b := harness.NewBox(t).CutOver()
	const work = "mkdir card && rmdir card"
	lane := b.Spawn(b.Command("sh", "-c", `while [ ! -e enough ]; do
		if (set -C; echo "old lane" >gpu.lock) 2>/dev/null; then `+work+` || exit 1; rm gpu.lock; echo; sleep 0.01; fi
	done`))
	for range 30 {
		b.Dibs(0, "run", "--", "sh", "-c", work)
	}
	b.Write("enough", "")
	harness.Equal(t, "that the lane had turns too", lane.Exits(0).Stdout() != "", true)
	harness.Equal(t, "the number of holds in the history", len(b.History()), 30)
	b.LeavesNoHold()
}

func TestFlockedFileHoldsTheCardOnlyWhileItIsLocked(t *testing.T) {
	b := harness.NewBox(t, "DIBS_LEGACY_FLOCK=true")
	b.Write("gpu.lock", "")
	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(0, "check")
	b.Dibs(harness.ExitUsage, "legacy", "cutover", "gpu.lock").Says("held by flock")

	file, err := os.Open(b.Path("gpu.lock"))
	harness.Must(t, err)
	defer file.Close()
	harness.Must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	b.Enqueue("next").Says("alive")
	harness.Must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_UN))
	b.Started("next")
}

func TestForceDoesNotCoverTheNextHolderOfAFolderOrAFlock(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	harness.Must(t, os.Mkdir(b.Path("gpu.lock"), 0o755))
	b.ForceLine()
	b.Dibs(0, "check")
	harness.Must(t, errors.Join(os.Remove(b.Path("gpu.lock")), os.Mkdir(b.Path("gpu.lock"), 0o755)))
	b.Dibs(harness.ExitCannotDecide, "check")

	if _, err := exec.LookPath("flock"); err != nil {
		return
	}
	harness.Must(t, os.Remove(b.Path("gpu.lock")))
	b.Spawn(b.Command("flock", "gpu.lock", "job", b.Jobs, "first"))
	b.Started("first")
	b.Spawn(b.Command("flock", "gpu.lock", "job", b.Jobs, "second"))
	b.ForceLine()
	b.Dibs(0, "check")
	b.End("first")
	b.Started("second")
	b.Dibs(harness.ExitNotNow, "check")
}

func TestOwnLineIsNeverAForeignHolder(t *testing.T) {
	b := harness.NewBox(t)
	harness.Must(t, os.Symlink(".", b.Path("alias")))
	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(0, "legacy", "cutover", "gpu.lock")
	b.Dibs(0, "stop")
	b.With("DIBS_LEGACY_LOCKS="+b.Path("alias/gpu.lock")).Reserve("--for", "1h")
	harness.AppendLine(b.Path("gpu.lock"), "")
	harness.Equal(t, "the number of holders", len(b.Card(0).Holders), 1)
	b.Dibs(0, "release")
	harness.Equal(t, "the verdict", b.Inspect(0).Verdict, nil)
}

func TestLinkCannotBeOwned(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("real.lock", "lane=a pid=4194999\n")
	harness.Must(t, os.Symlink("real.lock", b.Path("gpu.lock")))
	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(harness.ExitFailed, "legacy", "cutover", "gpu.lock").Says("import the target instead")
}
