package main

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// These tests rehearse the procedures of docs/lab.md.

func TestRestoredStoreNeverGrantsWhatLaterWorkHolds(t *testing.T) {
	atlas, borg, cray := newLab(t, "DIBS_CARDS=3")
	atlas.dibs(0, "run", "--lane", "old", "--", "true")
	finished, _ := borg.hold("finished", "--gpu", "0")
	served := cray.enqueue("served", "--gpu", "borg/0")
	atlas.dibs(0, "lab", "backup", "lab.dibs").says("holds: 1, history: 1")
	private(t, atlas.path("lab.dibs"))

	atlas.end("finished", "served")
	finished.exits(0)
	served.exits(0)
	borg.hold("later", "--gpu", "0")
	atlas.hold("later-remote", "--gpu", "borg/1")
	cray.reserve("--gpu", "borg/2", "--for", "1h", "--lane", "later-reserved")
	cray.hold("later-absent")
	atlas.enqueue("waiter", "--box", "borg")
	cray.crash()
	atlas.awaitCard("cray/0", lease.CardUndecidable)

	restored := decode[protocol.Backup](atlas.dibs(0, "lab", "restore", "lab.dibs", "--json"))
	if !exists(restored.Displaced) || !exists(restored.Undo) {
		t.Fatalf("what was displaced is not there: %+v", restored)
	}
	for card, lane := range map[string]string{"borg/0": "later", "borg/1": "later-remote", "borg/2": "later-reserved"} {
		atlas.await(card+" has its later holder only", func() bool {
			holders := atlas.sees(card).Holders
			return len(holders) == 1 && holders[0].Lane == lane
		})
	}
	atlas.dibs(exitNotNow, "run", "--box", "cray", "--no-wait", "--", "true")
	cray.serve()
	equal(t, "the holder", atlas.awaitCard("cray/0", lease.CardHeld).Holders[0].Lane, "later-absent")
	cray.awaitRoles("atlas:voter borg:voter cray:voter")
	atlas.stillWaits("waiter")
	equal(t, "the queue", borg.queue(), "waiter")
	equal(t, "the history", cray.past(), "finished old")
	equal(t, "the displaced stores of borg", len(borg.glob("lab/member-*.displaced-*")), 1)

	atlas.end("later-remote")
	equal(t, "the card", atlas.started("waiter").Cards, "borg/1")
	equal(t, "the jobs that have started", atlas.order(), "finished served later later-remote later-absent waiter")
}

func TestHoldsThatOutlastARebootSurviveARestoreToo(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_CARDS=3")
	atlas.dibs(0, "lab", "backup", "lab.dibs")
	borg.hold("remote", "--gpu", "atlas/0")
	atlas.reserve("--gpu", "1", "--for", "1h", "--lane", "timed")
	atlas.dibs(0, "legacy", "import", "gpu.lock", "--gpu", "2")
	atlas.write("gpu.lock", oldLine)
	borg.crash()
	atlas.dibs(0, "stop")
	must(t, os.RemoveAll(atlas.home+"/run"))
	must(t, os.RemoveAll(atlas.glob("lab/member-*")[0]))

	atlas.serve().dibs(exitCannotDecide, "check").says("copy of the store", "is gone")
	atlas.dibs(0, "lab", "restore", "lab.dibs")
	atlas.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("lane remote", "lane timed", "locked in")
}

func TestBoxThatLostItsDataFolderIsRebuiltFromItsBackup(t *testing.T) {
	atlas, borg := newPair(t)
	borg.dibs(0, "run", "--lane", "old", "--", "true")
	atlas.dibs(0, "lab", "backup", "lab.dibs")
	atlas.hold("later")
	atlas.crash()
	must(t, os.RemoveAll(atlas.data("")))

	atlas.sibling("stranger").serve().dibs(exitUsage, "lab", "restore", "lab.dibs").says("dibs lab rename atlas")
	atlas.serve().dibs(0, "lab", "restore", "lab.dibs")
	equal(t, "the holder", borg.awaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "later")
	equal(t, "the history", borg.past(), "old")
	borg.enqueue("next", "--box", "atlas")
	borg.end("later")
	borg.startsAlone("next")
}

func TestRebuiltBoxKeepsItsCardsUntilEveryMemberHasSpoken(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_CARDS=2")
	sold := atlas.sibling("sold").join(atlas, "--never-vote")
	atlas.dibs(0, "lab", "backup", "lab.dibs")
	borg.dibs(exitUsage, "lab", "backup", "lab.dibs").says("backup of another box, atlas")
	atlas.dibs(0, "lab", "remove", "sold")
	sold.await("it knows that it is out", func() bool { return strings.Contains(sold.dibs(0, "status").stdout(), "was removed") })
	newer := atlas.sibling("newer").join(atlas, "--never-vote")
	borg.hold("later", "--gpu", "atlas/0")
	borg.crash()
	atlas.crash()
	must(t, errors.Join(os.RemoveAll(atlas.data("")), os.RemoveAll(atlas.home+"/run")))

	atlas.serve().dibs(0, "lab", "restore", "lab.dibs").says("atlas, borg, sold")
	atlas.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("whatever borg took here", "borg is silent")
	atlas.enqueue("waiter")
	newer.await("it is told to join again", func() bool {
		return strings.Contains(newer.dibs(exitCannotDecide, "check").stderr(), "dibs lab leave --force")
	})
	borg.serve()
	atlas.await("borg has spoken", func() bool { return len(atlas.sees("atlas/1").Holders) == 1 })
	sold.dibs(exitNotAllowed, "run", "--", "true")
	atlas.stillWaits("waiter")
	atlas.dibs(0, "lab", "remove", "sold", "--force", "--reason", "sold")
	equal(t, "the card", atlas.started("waiter").Cards, "atlas/1")
}

func TestSingleBoxIsRestoredAndABadBackupChangesNothing(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "run", "--lane", "old", "--", "true")
	b.dibs(0, "lab", "backup", "box.dibs")
	b.dibs(0, "lab", "backup", "box.dibs")
	b.dibs(0, "run", "--lane", "new", "--", "true")
	b.hold("later")

	good := b.read("box.dibs")
	for content, cause := range map[string]string{
		"":                              "not a backup",
		"my thesis":                     "not a backup",
		good[:40]:                       "cut short",
		good[:len(good)-6]:              "cut short",
		good[:len(good)-8] + "wrongsum": "damaged",
	} {
		b.write("bad.dibs", content)
		b.dibs(exitFailed, "lab", "restore", "bad.dibs").says(cause)
	}
	b.dibs(exitFailed, "lab", "restore", "missing.dibs").says("no such file")
	b.dibs(exitFailed, "lab", "restore", "jobs").says("not a backup")
	b.write("thesis.txt", "five years")
	b.dibs(exitUsage, "lab", "backup", "thesis.txt").says("will not replace")
	b.dibs(exitFailed, "lab", "backup", "no/such/folder.dibs").says("no such file")
	equal(t, "the history and the thesis", b.past()+", "+b.read("thesis.txt"), "new old, five years")

	restored := decode[protocol.Backup](b.dibs(0, "lab", "restore", "box.dibs", "--json"))
	equal(t, "the history", b.past(), "old")
	b.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("lane later")
	b.dibs(0, "lab", "restore", restored.Undo)
	equal(t, "the history", b.past(), "new old")

	b.with("TEST_ADDRESS="+loopback()).found().dibs(exitUsage, "lab", "restore", "box.dibs").says("not of this lab")
}

func TestLabIsRecoveredFromItsLastVoter(t *testing.T) {
	atlas, borg, cray := newLab(t)
	dell := atlas.sibling("dell").join(atlas, "--never-vote")
	atlas.dibs(exitUsage, "lab", "recover").says("has a quorum")
	atlas.dibs(0, "run", "--lane", "old", "--", "true")
	borg.hold("missing", "--box", "atlas")
	atlas.enqueue("waiter")
	borg.crash()
	cray.crash()

	dell.dibs(exitUsage, "lab", "recover").says("atlas has a copy of the store")
	contains(t, atlas.dibs(0, "lab", "recover").stdout(), "the old store is in")
	dell.awaitRoles("atlas:voter borg:client cray:client dell:client")
	dell.dibs(0, "run", "--lane", "new", "--", "true")
	equal(t, "the holder", dell.awaitCard("atlas/0", lease.CardUndecidable).Holders[0].Lane, "missing")

	// The two come back while atlas is away, and are a quorum of the old store.
	atlas.dibs(0, "stop")
	dell.dibs(0, "stop")
	cray.serve()
	borg.serve().awaitRoles("atlas:voter borg:voter cray:voter dell:client")
	cray.hold("in-the-old-store")
	atlas.serve()
	equal(t, "the holder", atlas.awaitCard("cray/0", lease.CardHeld).Holders[0].Lane, "in-the-old-store")
	borg.await("borg has the new history", func() bool { return borg.sees("borg/0").ID != "" && borg.past() == "new old" })
	atlas.awaitRoles("atlas:voter borg:voter cray:voter dell:client")
	atlas.stillWaits("waiter")
	borg.end("missing")
	atlas.started("waiter")
}

func TestLabOfTwoIsRecoveredFromTheBoxWithNoVote(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_STORE_SNAPSHOT_EVERY=1s", "DIBS_STORE_SNAPSHOT_KEEP=2")
	atlas.dibs(0, "run", "--lane", "old", "--", "true")
	atlas.hold("missing", "--box", "borg")
	before := strings.Join(borg.glob("snapshots/scheduled-*"), " ")
	borg.await("newer backups have replaced the old ones", func() bool {
		kept := borg.glob("snapshots/scheduled-*")
		return len(kept) == 2 && !strings.Contains(before, kept[0])
	})
	atlas.crash()

	contains(t, borg.dibs(0, "lab", "recover").stdout(), "the history ends at its last scheduled backup")
	equal(t, "the history", borg.past(), "old")
	borg.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("lane missing", "atlas is silent")
	borg.dibs(0, "lab", "remove", "atlas", "--force", "--reason", "its disk died")
	borg.dibs(0, "run", "--no-wait", "--", "true")
	atlas.serve().await("it knows that it is out", func() bool { return strings.Contains(atlas.dibs(0, "status").stdout(), "was removed") })
}

func TestVoterWhoseCopyIsLostGetsANewOne(t *testing.T) {
	atlas, borg, cray := newLab(t)
	cray.hold("kept")
	cray.dibs(0, "stop")
	lost := cray.glob("lab/member-*")[0]
	must(t, os.Rename(lost, cray.path("aside")))
	cray.serve()
	cray.await("it votes with a new member", func() bool {
		folders := cray.glob("lab/member-*")
		return len(folders) == 1 && folders[0] != lost && *cray.members().Survives == 1
	})
	atlas.crash()
	borg.dibs(0, "run", "--", "true")
	equal(t, "the holder", borg.awaitCard("cray/0", lease.CardHeld).Holders[0].Lane, "kept")
}

func TestBoxLeavesALabThatIsGone(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_CARDS=2")
	borg.hold("local")
	atlas.hold("remote", "--box", "borg")
	atlas.crash()
	borg.dibs(exitCannotDecide, "lab", "leave").says("dibs lab leave --force")
	contains(t, borg.dibs(0, "lab", "leave", "--force").stdout(), "dibs lab remove borg")
	borg.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("lane local", "lane remote", "atlas is not in this box's lab")
}
