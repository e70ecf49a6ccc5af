package releases

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Each folder in testdata/frozen-labs has the data folders of three boxes of one release, a backup, and what atlas answered. They are never rewritten.
// The keys in them are of these labs alone.

// frozenBoxes are the boxes of every frozen lab, with nothing in their homes. Their addresses are part of what is stored.
func frozenBoxes(t *testing.T) (boxes []*harness.Box) {
	t.Helper()
	// Another go test may be using those addresses. This is given up after the boxes have been ended.
	var turn net.Listener
	t.Cleanup(func() {
		if turn != nil {
			_ = turn.Close()
		}
	})
	base := harness.NewBox(t, harness.LabTTL, "DIBS_CARDS=2", "DIBS_JOBS_KEEP_LOGS=3650d")
	base.Await("no other test has a frozen lab", func() bool {
		turn, _ = net.Listen("unix", "@dibs-frozen-lab")
		return turn != nil
	})
	for i, name := range []string{"atlas", "borg", "cray"} {
		boxes = append(boxes, base.Sibling(name, fmt.Sprintf("TEST_ADDRESS=127.251.74.%d:7420", i+1)))
	}
	return boxes
}

func thawLab(boxes []*harness.Box, folder string) {
	for _, b := range boxes {
		harness.Must(b.T, os.RemoveAll(b.Home))
		harness.Must(b.T, os.Mkdir(b.Home, 0o755))
		thaw(b, filepath.Join(folder, b.Name()+".tar.gz"))
	}
	for _, b := range boxes {
		b.AwaitRoles("atlas:voter borg:voter cray:voter")
	}
	awaitWholeLab(boxes[0])
}

func awaitWholeLab(b *harness.Box) {
	b.T.Helper()
	b.Await("every box and holder is heard from", func() bool {
		status := b.Status()
		silent := slices.ContainsFunc(status.Boxes, func(box protocol.Box) bool { return box.State == protocol.BoxSilent })
		doubted := slices.ContainsFunc(status.Cards, func(c protocol.Card) bool { return c.State == lease.CardUndecidable })
		return status.Stale == nil && !silent && !doubted
	})
}

func TestFrozenLabsOpenWholeAndGoOnGranting(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/frozen-labs/*")
	harness.Equal(t, "that there is a frozen lab", len(folders) > 0, true)
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			boxes := frozenBoxes(t)
			thawLab(boxes, folder)
			atlas, borg := boxes[0], boxes[1]
			replay(atlas, folder)
			past := atlas.Past()
			borg.Dibs(harness.ExitNotNow, "run", "--gpu", "cray/1", "--no-wait", "--", "true").Says("reserved by lane server")
			borg.Dibs(0, "run", "--lane", "today", "--gpu", "cray/0", "--", "true")

			backup, err := filepath.Abs(filepath.Join(folder, "backup.dibs"))
			harness.Must(t, err)
			atlas.Dibs(0, "lab", "restore", backup)
			awaitWholeLab(atlas)
			harness.Equal(t, "the history after the restore", atlas.Past(), past)
			harness.Equal(t, "the holder after the restore", atlas.Sees("cray/1").Holders[0].Lane, "server")
		})
	}
}
