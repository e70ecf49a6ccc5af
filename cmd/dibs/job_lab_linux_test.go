package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const acceptRemote = "DIBS_JOBS_ACCEPT_REMOTE=true"

// ordinary has the box's commands run as somebody who is not root, because no job from another box runs as root.
func (b *box) ordinary() *box {
	b.t.Helper()
	if os.Geteuid() != 0 {
		return b
	}
	other := b.shared()
	other.user = &syscall.Credential{Uid: 54303, Gid: 54303}
	return other
}

// shared has programs that any user can run.
func (b *box) shared() *box {
	b.t.Helper()
	self, err := exec.LookPath("dibs")
	must(b.t, err)
	b.spawn(b.command("sh", "-c", `mkdir -m 755 bin && install "$0" bin/dibs && ln bin/dibs bin/job`, self)).exits(0)
	other := b.with("PATH=" + b.path("bin") + ":/usr/sbin:/usr/bin:/sbin:/bin")
	other.prefix = slices.Concat(b.prefix, []string{"env"})
	return other
}

// newJobPair makes a lab of two boxes that accept each other's jobs.
func newJobPair(t *testing.T, env ...string) (atlas, borg *box) {
	t.Helper()
	atlas = newBox(t, append([]string{labTTL, acceptRemote}, env...)...).ordinary().sibling("atlas").found()
	return atlas, atlas.sibling("borg").join(atlas)
}

func TestJobRunsOnAnotherBoxAfterItsOwnHasGone(t *testing.T) {
	atlas, borg := newJobPair(t)
	laptop := atlas.sibling("laptop").join(atlas, "--never-vote")
	borg.hold("first")
	id := strings.TrimSpace(laptop.with("TOKEN=hunter2").dibs(0, "submit", "--box", "borg", "--", "sh", "-c",
		`echo "${TOKEN}x $CUDA_VISIBLE_DEVICES $DIBS_GPUS" | tr h H; dibs report-check --name unit --status pass; job "$0" remote`, atlas.jobs).stdout())
	laptop.await("it has deleted the secret", func() bool { return len(laptop.secretFiles()) == 0 })
	laptop.dibs(0, "stop")
	equal(t, "the files with the secret", fmt.Sprint(len(atlas.secretFiles()), len(borg.secretFiles())), "0 1")

	follower := atlas.start("logs", "-f", id)
	borg.end("first")
	borg.startsAlone("remote")
	equal(t, "the files with the secret", len(borg.secretFiles()), 0)
	atlas.dibs(0, "cancel", id)
	equal(t, "the log", follower.exits(0).stdout(), "Hunter2x 0 borg/0\n")
	job := laptop.serve().awaitJob(id, lease.Cancelled)
	equal(t, "the job", fmt.Sprint(*job.Box, " ", job.From, " ", job.Checks[0].Name), "borg laptop unit")
	contains(t, laptop.dibs(0, "show", id, "--logs").stdout(), "Hunter2x")
}

func TestJobForAnywhereTakesTheFirstCardOfABoxThatAcceptsIt(t *testing.T) {
	atlas, borg := newJobPair(t)
	closed := atlas.sibling("closed", "DIBS_JOBS_ACCEPT_REMOTE=false").join(atlas, "--never-vote")
	atlas.dibs(exitNotAllowed, "submit", "--box", "closed", "--", "true").says("closed does not accept", "jobs.accept_remote")
	atlas.dibs(exitUsage, "submit", "--anywhere", "--gpus", "2", "--", "true").says("no box can run it", "borg has 1")
	atlas.hold("on-atlas")
	borg.hold("on-borg")
	for _, name := range []string{"one", "two", "three"} {
		atlas.with("TOKEN=hunter2").submit(name, "--anywhere")
	}
	equal(t, "the queue", closed.queue(), "one two three")
	equal(t, "the box", closed.show("one").Box, nil)
	equal(t, "the files on borg with the secret", len(borg.secretFiles()), 0)

	borg.end("on-borg")
	equal(t, "the card", atlas.started("one").Cards, "borg/0")
	atlas.end("on-atlas")
	equal(t, "the card", atlas.started("two").Cards, "atlas/0")
	borg.dibs(exitNotNow, "drain", "--wait", "0")
	atlas.end("one")
	atlas.dibs(0, "drain", "borg")
	atlas.stillWaits("three")
	closed.submit("last", "--after", "three")
	atlas.end("two", "three", "last")
	equal(t, "the card", atlas.started("three").Cards, "atlas/0")
	borg.dibs(0, "wait", "last")
	equal(t, "the order", atlas.order(), "on-atlas on-borg one two three last")
}

func TestJobOfASilentBoxStaysRunningAndUndecidable(t *testing.T) {
	atlas, borg := newJobPair(t)
	for _, name := range []string{"running", "queued"} {
		atlas.submit(name, "--box", "borg")
	}
	atlas.hold("blocker")
	borg.submit("stranded", "--anywhere")
	borg.started("running")
	borg.crash()
	atlas.awaitCard("borg/0", lease.CardUndecidable)
	job := atlas.show("running")
	equal(t, "the job", fmt.Sprint(job.State, " ", job.Verdict), "running undecidable")
	atlas.end("blocker")
	contains(t, atlas.show("stranded").Reason, "borg is silent")
	atlas.dibs(exitCannotDecide, "logs", "running").says("cannot reach borg")
	atlas.dibs(0, "cancel", "running").says("has not ended yet")
	atlas.dibs(0, "cancel", "queued")

	atlas.write("folder/x", "")
	atlas.spawn(atlas.command("sh", "-c", "cd folder && dibs submit --id homeless --box borg -- true")).exits(0).says("borg has not taken it yet")
	must(t, os.RemoveAll(atlas.path("folder")))
	borg.serve()
	atlas.awaitJob("running", lease.Cancelled)
	contains(t, atlas.awaitJob("homeless", lease.Failed).Reason, "borg has no folder")
	atlas.started("stranded")
	atlas.notStarted("queued")
}

func TestJobsGoWithTheirBoxOrAreLostWithIt(t *testing.T) {
	atlas, borg := newJobPair(t)
	cray := atlas.sibling("cray").join(atlas, "--never-vote")
	for _, b := range []*box{borg, cray} {
		b.end(b.name() + "-done")
		for _, name := range []string{"-done", "-running", "-queued"} {
			b.submit(b.name() + name)
		}
		b.started(b.name() + "-running")
	}
	borg.dibs(0, "lab", "leave")
	atlas.dibs(exitFailed, "show", "borg-queued")
	borg.dibs(0, "wait", "borg-done")
	borg.join(atlas).end("borg-running", "borg-queued")
	atlas.dibs(0, "wait", "borg-running")
	atlas.dibs(0, "wait", "borg-queued")

	cray.crash()
	atlas.dibs(0, "lab", "remove", "cray", "--force", "--reason", "sold")
	for _, name := range []string{"cray-running", "cray-queued"} {
		atlas.dibs(exitFailed, "wait", name).says("is lost", "sold")
	}
}

func TestBoxOfAnotherVersionIsLeftOutAndShownAsSuch(t *testing.T) {
	atlas, borg := newJobPair(t, "DIBS_LEASE_TTL=1h")
	atlas.awaitCard("borg/0", lease.CardFree)
	borg.crash()
	etcd := atlas.etcd(atlas.credentials())
	var identity struct{ ID string }
	must(t, json.Unmarshal([]byte(borg.read("home-borg/data/box.json")), &identity))
	_, err := etcd.Put(t.Context(), "/dibs/live/up/"+identity.ID, `{"pid":1,"release":"old","protocol":6}`)
	must(t, err)
	atlas.awaitCard("borg/0", lease.CardUndecidable)
	before := atlas.revision()

	equal(t, "the box", atlas.status().Boxes[1].State, protocol.BoxIncompatible)
	contains(t, atlas.dibs(0, "status").stdout(), "borg speaks protocol 6")
	atlas.dibs(exitProtocol, "run", "--box", "borg", "--", "true")
	atlas.dibs(exitProtocol, "submit", "--box", "borg", "--", "true")
	equal(t, "the store's revision", atlas.revision(), before)
	atlas.dibs(0, "submit", "--anywhere", "--", "true").says("left out: borg speaks protocol 6")
}

func TestRollingRestartLosesRepeatsAndInterruptsNoJob(t *testing.T) {
	atlas, borg := newJobPair(t)
	boxes := []*box{atlas, borg, atlas.sibling("cray").join(atlas)}
	atlas.awaitRoles("atlas:voter borg:voter cray:voter")
	const work = `echo start $0 >>marks-$(dirname $DIBS_GPUS); sleep 0.3; echo end $0 >>marks-$(dirname $DIBS_GPUS)`
	var names []string
	load := func() {
		for i := range 9 {
			names = append(names, fmt.Sprint("job", len(names)))
			name, where := names[len(names)-1], [][]string{{"--anywhere"}, {}, {"--box", boxes[(i+1)%3].name()}}[i/3]
			boxes[i%3].dibs(0, slices.Concat([]string{"submit", "--id", name}, where, []string{"--", "sh", "-c", work, name})...)
		}
	}
	// First as the manual has it, and then with no drain and no warning.
	for _, graceful := range []bool{true, false} {
		for i, b := range boxes {
			if load(); graceful {
				boxes[(i+1)%3].dibs(0, "drain", b.name())
				b.dibs(0, "stop")
			} else {
				b.crash()
			}
			b.serve().await("the lab is whole", func() bool { return *b.members().Survives == 1 })
			b.dibs(0, "resume")
		}
	}
	for _, name := range names {
		atlas.dibs(0, "wait", name)
	}
	var ran []string
	for _, b := range boxes {
		for marks := range slices.Chunk(strings.Fields(b.read("marks-"+b.name())), 4) {
			equal(t, "the next marks on "+b.name(), strings.Join(marks, " "), fmt.Sprintf("start %[1]s end %[1]s", marks[1]))
			ran = append(ran, marks[1])
		}
		b.await("its spool is empty", func() bool { return len(b.glob("jobs/active/*")) == 0 })
	}
	equal(t, "the jobs that ran", fmt.Sprint(slices.Sorted(slices.Values(ran))), fmt.Sprint(slices.Sorted(slices.Values(names))))
}

func TestKeyNamesOneJobThroughARestoreAndAJoin(t *testing.T) {
	atlas, borg := newJobPair(t)
	atlas.dibs(0, "lab", "backup", "lab.dibs")
	borg.submit("once")
	borg.started("once")
	waiter := atlas.start("wait", "once")
	atlas.awaitJob("once", lease.Running)
	borg.crash()
	atlas.dibs(0, "lab", "restore", "lab.dibs")
	atlas.dibs(exitCannotDecide, "submit", "--id", "once", "--", "true").says("borg may have that job")
	waiter.says("borg may have that job")
	borg.serve().awaitCard("borg/0", lease.CardHeld)
	borg.submit("twice")

	cray := atlas.sibling("cray").serve()
	cray.dibs(0, "submit", "--id", "twice", "--", "true")
	cray.dibs(0, "wait", "twice")
	cray.dibs(0, "submit", "--id", "once", "--", "sleep", "600")
	cray.dibs(exitFailed, "lab", "join", atlas.invite(), "--listen", cray.address()).says("the lab has a job with the same id")
	cray.dibs(0, "cancel", "once")
	cray.join(atlas, "--never-vote")
	equal(t, "the lab's own jobs", fmt.Sprint(cray.show("once").State, " ", cray.show("twice").State), "running queued")
}

// A lease on the job's file holds the coordinator up between its last read of the store and its write.
func TestKeyedSubmitWhoseWriteIsInDoubtSaysSoAndRunsOnce(t *testing.T) {
	atlas, borg := newPair(t)
	voter := atlas.coordinator()
	account, err := user.Current()
	must(t, err)
	result, err := os.OpenFile(borg.data("jobs/active/"+string(protocol.KeyedJobID(account.Username, "once"))+".result"), os.O_CREATE|os.O_RDONLY, 0o600)
	must(t, err)
	defer result.Close()
	_, err = unix.FcntlInt(result.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	must(t, err)

	submit := borg.start("submit", "--id", "once", "--lane", "once", "--", "job", borg.jobs, "once")
	borg.await("it is about to write the file", func() bool {
		next, _ := unix.FcntlInt(result.Fd(), unix.F_GETLEASE, 0)
		return next == unix.F_UNLCK
	})
	atlas.signal(voter, syscall.SIGSTOP)
	must(t, result.Close())
	submit.exits(exitCannotDecide).says("may have been queued", "the same --id")

	atlas.signal(voter, syscall.SIGCONT)
	borg.started("once")
	borg.submit("once")
	borg.end("once")
	borg.dibs(0, "wait", "once")
	equal(t, "the jobs that ran", borg.order(), "once")
}

func TestJobThatWaitsAcrossALeaveIsCancelledUnlessItsWaitWasOver(t *testing.T) {
	atlas, borg := newJobPair(t)
	borg.submit("running")
	atlas.end("done", "released")
	atlas.dibs(0, "wait", atlas.submit("done"))
	borg.submit("released", "--after", "done")
	atlas.submit("stranded", "--after", "running")
	borg.dibs(0, "lab", "leave")
	borg.end("running")
	borg.dibs(0, "wait", "released")
	atlas.dibs(exitFailed, "wait", "stranded").says("no longer in this lab")
}
