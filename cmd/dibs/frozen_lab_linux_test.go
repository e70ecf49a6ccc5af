package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Each folder in testdata/frozen-labs has the data folders of three boxes of one release, a backup, and what atlas answered. They are never rewritten.
// The keys in them are of these labs alone.

// frozenBoxes are the boxes of every frozen lab, with nothing in their homes. Their addresses are part of what is stored.
func frozenBoxes(t *testing.T) (boxes []*box) {
	t.Helper()
	// Another go test may be using those addresses. This is given up after the boxes have been ended.
	var turn net.Listener
	t.Cleanup(func() {
		if turn != nil {
			_ = turn.Close()
		}
	})
	base := newBox(t, labTTL, "DIBS_CARDS=2", "DIBS_JOBS_KEEP_LOGS=3650d")
	base.await("no other test has a frozen lab", func() bool {
		turn, _ = net.Listen("unix", "@dibs-frozen-lab")
		return turn != nil
	})
	for i, name := range []string{"atlas", "borg", "cray"} {
		boxes = append(boxes, base.sibling(name, fmt.Sprintf("TEST_ADDRESS=127.251.74.%d:7420", i+1)))
	}
	return boxes
}

func thawLab(boxes []*box, folder string) {
	for _, b := range boxes {
		must(b.t, os.RemoveAll(b.home))
		must(b.t, os.Mkdir(b.home, 0o755))
		b.thaw(filepath.Join(folder, b.name()+".tar.gz"))
	}
	for _, b := range boxes {
		b.awaitRoles("atlas:voter borg:voter cray:voter")
	}
	boxes[0].awaitWholeLab()
}

func (b *box) awaitWholeLab() {
	b.t.Helper()
	b.await("every box and holder is heard from", func() bool {
		status := b.status()
		silent := slices.ContainsFunc(status.Boxes, func(box protocol.Box) bool { return box.State == protocol.BoxSilent })
		doubted := slices.ContainsFunc(status.Cards, func(c protocol.Card) bool { return c.State == lease.CardUndecidable })
		return status.Stale == nil && !silent && !doubted
	})
}

func TestFrozenLabsOpenWholeAndGoOnGranting(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/frozen-labs/*")
	equal(t, "that there is a frozen lab", len(folders) > 0, true)
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			boxes := frozenBoxes(t)
			thawLab(boxes, folder)
			atlas, borg := boxes[0], boxes[1]
			atlas.replay(folder)
			past := atlas.past()
			borg.dibs(exitNotNow, "run", "--gpu", "cray/1", "--no-wait", "--", "true").says("reserved by lane server")
			borg.dibs(0, "run", "--lane", "today", "--gpu", "cray/0", "--", "true")

			backup, err := filepath.Abs(filepath.Join(folder, "backup.dibs"))
			must(t, err)
			atlas.dibs(0, "lab", "restore", backup)
			atlas.awaitWholeLab()
			equal(t, "the history after the restore", atlas.past(), past)
			equal(t, "the holder after the restore", atlas.sees("cray/1").Holders[0].Lane, "server")
		})
	}
}
