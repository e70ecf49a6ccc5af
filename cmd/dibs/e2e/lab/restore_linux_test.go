package lab

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// These tests rehearse the procedures of docs/lab.md.

func TestRestoredStoreNeverGrantsWhatLaterWorkHolds(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t, "DIBS_CARDS=3")
	atlas.Dibs(0, "run", "--lane", "old", "--", "true")
	finished, _ := borg.Hold("finished", "--gpu", "0")
	served := cray.Enqueue("served", "--gpu", "borg/0")
	atlas.Dibs(0, "lab", "backup", "lab.dibs").Says("holds: 1, history: 1")
	harness.Private(t, atlas.Path("lab.dibs"))

	atlas.End("finished", "served")
	finished.Exits(0)
	served.Exits(0)
	borg.Hold("later", "--gpu", "0")
	atlas.Hold("later-remote", "--gpu", "borg/1")
	cray.Reserve("--gpu", "borg/2", "--for", "1h", "--lane", "later-reserved")
	cray.Hold("later-absent")
	atlas.Enqueue("waiter", "--box", "borg")
	cray.Crash()
	atlas.AwaitCard("cray/0", lease.CardUndecidable)

	restored := harness.Decode[protocol.Backup](atlas.Dibs(0, "lab", "restore", "lab.dibs", "--json"))
	if !harness.Exists(restored.Displaced) || !harness.Exists(restored.Undo) {
		t.Fatalf("what was displaced is not there: %+v", restored)
	}
	for card, lane := range map[string]string{"borg/0": "later", "borg/1": "later-remote", "borg/2": "later-reserved"} {
		atlas.Await(card+" has its later holder only", func() bool {
			holders := atlas.Sees(card).Holders
			return len(holders) == 1 && holders[0].Lane == lane
		})
	}
	atlas.Dibs(harness.ExitNotNow, "run", "--box", "cray", "--no-wait", "--", "true")
	cray.Serve()
	harness.Equal(t, "the holder", atlas.AwaitCard("cray/0", lease.CardHeld).Holders[0].Lane, "later-absent")
	cray.AwaitRoles("atlas:voter borg:voter cray:voter")
	atlas.StillWaits("waiter")
	harness.Equal(t, "the queue", borg.Queue(), "waiter")
	harness.Equal(t, "the history", cray.Past(), "finished old")
	harness.Equal(t, "the displaced stores of borg", len(borg.Glob("lab/member-*.displaced-*")), 1)

	atlas.End("later-remote")
	harness.Equal(t, "the card", atlas.Started("waiter").Cards, "borg/1")
	harness.Equal(t, "the jobs that have started", atlas.Order(), "finished served later later-remote later-absent waiter")
}

func TestHoldsThatOutlastARebootSurviveARestoreToo(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_CARDS=3")
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	borg.Hold("remote", "--gpu", "atlas/0")
	atlas.Reserve("--gpu", "1", "--for", "1h", "--lane", "timed")
	atlas.Dibs(0, "legacy", "import", "gpu.lock", "--gpu", "2")
	atlas.Write("gpu.lock", harness.OldLine)
	borg.Crash()
	atlas.Dibs(0, "stop")
	harness.Must(t, os.RemoveAll(atlas.Home+"/run"))
	harness.Must(t, os.RemoveAll(atlas.Glob("lab/member-*")[0]))

	atlas.Serve().Dibs(harness.ExitCannotDecide, "check").Says("copy of the store", "is gone")
	atlas.Dibs(0, "lab", "restore", "lab.dibs")
	atlas.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("lane remote", "lane timed", "locked in")
}

func TestBoxThatLostItsDataFolderIsRebuiltFromItsBackup(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	borg.Dibs(0, "run", "--lane", "old", "--", "true")
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	atlas.Hold("later")
	atlas.Crash()
	harness.Must(t, os.RemoveAll(atlas.Data("")))

	atlas.Sibling("stranger").Serve().Dibs(harness.ExitUsage, "lab", "restore", "lab.dibs").Says("dibs lab rename atlas")
	atlas.Serve().Dibs(0, "lab", "restore", "lab.dibs")
	harness.Equal(t, "the holder", borg.AwaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "later")
	harness.Equal(t, "the history", borg.Past(), "old")
	borg.Enqueue("next", "--box", "atlas")
	borg.End("later")
	borg.StartsAlone("next")
}

func TestRebuiltBoxKeepsItsCardsUntilEveryMemberHasSpoken(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_CARDS=2")
	sold := atlas.Sibling("sold").Join(atlas, "--never-vote")
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	borg.Dibs(harness.ExitUsage, "lab", "backup", "lab.dibs").Says("backup of another box, atlas")
	atlas.Dibs(0, "lab", "remove", "sold")
	sold.Await("it knows that it is out", func() bool { return strings.Contains(sold.Dibs(0, "status").Prose(), "was removed") })
	newer := atlas.Sibling("newer").Join(atlas, "--never-vote")
	borg.Hold("later", "--gpu", "atlas/0")
	borg.Crash()
	atlas.Crash()
	harness.Must(t, errors.Join(os.RemoveAll(atlas.Data("")), os.RemoveAll(atlas.Home+"/run")))

	atlas.Serve().Dibs(0, "lab", "restore", "lab.dibs").Says("atlas, borg, sold")
	atlas.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("whatever borg took here", "borg is silent")
	atlas.Enqueue("waiter")
	newer.Await("it is told to join again", func() bool {
		return strings.Contains(newer.Dibs(harness.ExitCannotDecide, "check").Stderr(), "dibs lab leave --force")
	})
	borg.Serve()
	atlas.Await("borg has spoken", func() bool { return len(atlas.Sees("atlas/1").Holders) == 1 })
	sold.Dibs(harness.ExitNotAllowed, "run", "--", "true")
	atlas.StillWaits("waiter")
	atlas.Dibs(0, "lab", "remove", "sold", "--force", "--reason", "sold")
	harness.Equal(t, "the card", atlas.Started("waiter").Cards, "atlas/1")
}

func TestSingleBoxIsRestoredAndABadBackupChangesNothing(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(0, "run", "--lane", "old", "--", "true")
	b.Dibs(0, "lab", "backup", "box.dibs")
	b.Dibs(0, "lab", "backup", "box.dibs")
	b.Dibs(0, "run", "--lane", "new", "--", "true")
	b.Hold("later")

	good := b.Read("box.dibs")
	for content, cause := range map[string]string{
		"":                              "not a backup",
		"my thesis":                     "not a backup",
		good[:40]:                       "cut short",
		good[:len(good)-6]:              "cut short",
		good[:len(good)-8] + "wrongsum": "damaged",
	} {
		b.Write("bad.dibs", content)
		b.Dibs(harness.ExitFailed, "lab", "restore", "bad.dibs").Says(cause)
	}
	b.Dibs(harness.ExitFailed, "lab", "restore", "missing.dibs").Says("no such file")
	b.Dibs(harness.ExitFailed, "lab", "restore", "jobs").Says("not a backup")
	b.Write("thesis.txt", "five years")
	b.Dibs(harness.ExitUsage, "lab", "backup", "thesis.txt").Says("will not replace")
	b.Dibs(harness.ExitFailed, "lab", "backup", "no/such/folder.dibs").Says("no such file")
	harness.Equal(t, "the history and the thesis", b.Past()+", "+b.Read("thesis.txt"), "new old, five years")

	restored := harness.Decode[protocol.Backup](b.Dibs(0, "lab", "restore", "box.dibs", "--json"))
	harness.Equal(t, "the history", b.Past(), "old")
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("lane later")
	b.Dibs(0, "lab", "restore", restored.Undo)
	harness.Equal(t, "the history", b.Past(), "new old")

	b.With("TEST_ADDRESS="+harness.Loopback()).Found().Dibs(harness.ExitUsage, "lab", "restore", "box.dibs").Says("not of this lab")
}

func TestLabIsRecoveredFromItsLastVoter(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t)
	dell := atlas.Sibling("dell").Join(atlas, "--never-vote")
	atlas.Dibs(harness.ExitUsage, "lab", "recover").Says("has a quorum")
	atlas.Dibs(0, "run", "--lane", "old", "--", "true")
	borg.Hold("missing", "--box", "atlas")
	atlas.Enqueue("waiter")
	borg.Crash()
	cray.Crash()

	dell.Dibs(harness.ExitUsage, "lab", "recover").Says("atlas has a copy of the store")
	harness.Contains(t, atlas.Dibs(0, "lab", "recover").Stdout(), "the old store is in")
	dell.AwaitRoles("atlas:voter borg:client cray:client dell:client")
	dell.Dibs(0, "run", "--lane", "new", "--", "true")
	harness.Equal(t, "the holder", dell.AwaitCard("atlas/0", lease.CardUndecidable).Holders[0].Lane, "missing")

	// The two come back while atlas is away, and are a quorum of the old store.
	atlas.Dibs(0, "stop")
	dell.Dibs(0, "stop")
	cray.Serve()
	borg.Serve().AwaitRoles("atlas:voter borg:voter cray:voter dell:client")
	cray.Hold("in-the-old-store")
	atlas.Serve()
	harness.Equal(t, "the holder", atlas.AwaitCard("cray/0", lease.CardHeld).Holders[0].Lane, "in-the-old-store")
	borg.Await("borg has the new history", func() bool { return borg.Sees("borg/0").ID != "" && borg.Past() == "new old" })
	atlas.AwaitRoles("atlas:voter borg:voter cray:voter dell:client")
	atlas.StillWaits("waiter")
	borg.End("missing")
	atlas.Started("waiter")
}

func TestLabOfTwoIsRecoveredFromTheBoxWithNoVote(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_STORE_SNAPSHOT_EVERY=1s", "DIBS_STORE_SNAPSHOT_KEEP=2")
	atlas.Dibs(0, "run", "--lane", "old", "--", "true")
	atlas.Hold("missing", "--box", "borg")
	before := strings.Join(borg.Glob("snapshots/scheduled-*"), " ")
	borg.Await("newer backups have replaced the old ones", func() bool {
		kept := borg.Glob("snapshots/scheduled-*")
		return len(kept) == 2 && !strings.Contains(before, kept[0])
	})
	atlas.Crash()

	harness.Contains(t, borg.Dibs(0, "lab", "recover").Stdout(), "the history ends at its last scheduled backup")
	harness.Equal(t, "the history", borg.Past(), "old")
	borg.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("lane missing", "atlas is silent")
	borg.Dibs(0, "lab", "remove", "atlas", "--force", "--reason", "its disk died")
	borg.Dibs(0, "run", "--no-wait", "--", "true")
	atlas.Serve().Await("it knows that it is out", func() bool { return strings.Contains(atlas.Dibs(0, "status").Prose(), "was removed") })
}

func TestVoterWhoseCopyIsLostGetsANewOne(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t)
	cray.Hold("kept")
	cray.Dibs(0, "stop")
	lost := cray.Glob("lab/member-*")[0]
	harness.Must(t, os.Rename(lost, cray.Path("aside")))
	cray.Serve()
	cray.Await("it votes with a new member", func() bool {
		folders := cray.Glob("lab/member-*")
		return len(folders) == 1 && folders[0] != lost && *cray.Members().Survives == 1
	})
	atlas.Crash()
	borg.Dibs(0, "run", "--", "true")
	harness.Equal(t, "the holder", borg.AwaitCard("cray/0", lease.CardHeld).Holders[0].Lane, "kept")
}

func TestBoxLeavesALabThatIsGone(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_CARDS=2")
	borg.Hold("local")
	atlas.Hold("remote", "--box", "borg")
	atlas.Crash()
	borg.Dibs(harness.ExitCannotDecide, "lab", "leave").Says("dibs lab leave --force")
	harness.Contains(t, borg.Dibs(0, "lab", "leave", "--force").Stdout(), "dibs lab remove borg")
	borg.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("lane local", "lane remote", "atlas is not in this box's lab")
}
