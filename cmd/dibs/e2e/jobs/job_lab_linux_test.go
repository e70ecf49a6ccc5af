package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// newJobPair makes a lab of two boxes that accept each other's jobs.
func newJobPair(t *testing.T, env ...string) (atlas, borg *harness.Box) {
	t.Helper()
	atlas = harness.NewBox(t, append([]string{harness.LabTTL, harness.AcceptRemote}, env...)...).Ordinary().Sibling("atlas").Found()
	return atlas, atlas.Sibling("borg").Join(atlas)
}

func TestJobRunsOnAnotherBoxAfterItsOwnHasGone(t *testing.T) {
	atlas, borg := newJobPair(t)
	laptop := atlas.Sibling("laptop").Join(atlas, "--never-vote")
	borg.Hold("first")
	id := strings.TrimSpace(laptop.With("TOKEN=hunter2").Dibs(0, "submit", "--box", "borg", "--", "sh", "-c",
		`echo "${TOKEN}x $CUDA_VISIBLE_DEVICES $DIBS_GPUS" | tr h H; dibs report-check --name unit --status pass; job "$0" remote`, atlas.Jobs).Stdout())
	laptop.Await("it has deleted the secret", func() bool { return len(secretFiles(laptop)) == 0 })
	laptop.Dibs(0, "stop")
	harness.Equal(t, "the files with the secret", fmt.Sprint(len(secretFiles(atlas)), len(secretFiles(borg))), "0 1")

	follower := atlas.Start("logs", "-f", id)
	borg.End("first")
	borg.StartsAlone("remote")
	harness.Equal(t, "the files with the secret, which a retry would need", len(secretFiles(borg)), 1)
	atlas.Dibs(0, "cancel", id)
	harness.Equal(t, "the log", follower.Exits(0).Stdout(), "Hunter2x 0 borg/0\n")
	job := laptop.Serve().AwaitJob(id, lease.Cancelled)
	harness.Equal(t, "the job", fmt.Sprint(*job.Box, " ", job.From, " ", job.Checks[0].Name), "borg laptop unit")
	harness.Contains(t, laptop.Dibs(0, "show", id, "--logs").Stdout(), "Hunter2x")
}

func TestJobForAnywhereTakesTheFirstCardOfABoxThatAcceptsIt(t *testing.T) {
	atlas, borg := newJobPair(t)
	closed := atlas.Sibling("closed", "DIBS_JOBS_ACCEPT_REMOTE=false").Join(atlas, "--never-vote")
	atlas.Dibs(harness.ExitNotAllowed, "submit", "--box", "closed", "--", "true").Says("closed does not accept", "jobs.accept_remote")
	atlas.Dibs(harness.ExitUsage, "submit", "--anywhere", "--gpus", "2", "--", "true").Says("no box can run it", "borg has 1")
	atlas.Hold("on-atlas")
	borg.Hold("on-borg")
	for _, name := range []string{"one", "two", "three"} {
		atlas.With("TOKEN=hunter2").Submit(name, "--anywhere")
	}
	harness.Equal(t, "the queue", closed.Queue(), "one two three")
	harness.Equal(t, "the box", closed.Show("one").Box, nil)
	harness.Equal(t, "the files on borg with the secret", len(secretFiles(borg)), 0)

	borg.End("on-borg")
	harness.Equal(t, "the card", atlas.Started("one").Cards, "borg/0")
	atlas.End("on-atlas")
	harness.Equal(t, "the card", atlas.Started("two").Cards, "atlas/0")
	borg.Dibs(harness.ExitNotNow, "drain", "--wait", "0")
	atlas.End("one")
	atlas.Dibs(0, "drain", "borg")
	atlas.StillWaits("three")
	closed.Submit("last", "--after", "three")
	atlas.End("two", "three", "last")
	harness.Equal(t, "the card", atlas.Started("three").Cards, "atlas/0")
	borg.Dibs(0, "wait", "last")
	harness.Equal(t, "the order", atlas.Order(), "on-atlas on-borg one two three last")
}

func TestJobOfASilentBoxStaysRunningAndUndecidable(t *testing.T) {
	atlas, borg := newJobPair(t)
	for _, name := range []string{"running", "queued"} {
		atlas.Submit(name, "--box", "borg")
	}
	atlas.Hold("blocker")
	borg.Submit("stranded", "--anywhere")
	borg.Started("running")
	borg.Crash()
	atlas.AwaitCard("borg/0", lease.CardUndecidable)
	job := atlas.Show("running")
	harness.Equal(t, "the job", fmt.Sprint(job.State, " ", job.Verdict), "running undecidable")
	atlas.End("blocker")
	harness.Contains(t, atlas.Show("stranded").Reason, "borg is silent")
	atlas.Dibs(harness.ExitCannotDecide, "logs", "running").Says("cannot reach borg")
	atlas.Dibs(0, "cancel", "running").Says("has not ended yet")
	atlas.Dibs(0, "cancel", "queued")

	atlas.Write("folder/x", "")
	atlas.Spawn(atlas.Command("sh", "-c", "cd folder && dibs submit --id homeless --box borg -- true")).Exits(0).Says("borg has not taken it yet")
	harness.Must(t, os.RemoveAll(atlas.Path("folder")))
	borg.Serve()
	atlas.AwaitJob("running", lease.Cancelled)
	harness.Contains(t, atlas.AwaitJob("homeless", lease.Failed).Reason, "borg has no folder")
	atlas.Started("stranded")
	atlas.NotStarted("queued")
}

func TestJobsGoWithTheirBoxOrAreLostWithIt(t *testing.T) {
	atlas, borg := newJobPair(t)
	cray := atlas.Sibling("cray").Join(atlas, "--never-vote")
	for _, b := range []*harness.Box{borg, cray} {
		b.End(b.Name() + "-done")
		for _, name := range []string{"-done", "-running", "-queued"} {
			b.Submit(b.Name() + name)
		}
		b.Started(b.Name() + "-running")
	}
	borg.Dibs(0, "lab", "leave")
	atlas.Dibs(harness.ExitFailed, "show", "borg-queued")
	borg.Dibs(0, "wait", "borg-done")
	borg.Join(atlas).End("borg-running", "borg-queued")
	atlas.Dibs(0, "wait", "borg-running")
	atlas.Dibs(0, "wait", "borg-queued")

	cray.Crash()
	atlas.Dibs(0, "lab", "remove", "cray", "--force", "--reason", "sold")
	for _, name := range []string{"cray-running", "cray-queued"} {
		atlas.Dibs(harness.ExitFailed, "wait", name).Says("is lost", "sold")
	}
}

func TestBoxOfAnotherVersionIsLeftOutAndShownAsSuch(t *testing.T) {
	atlas, borg := newJobPair(t, "DIBS_LEASE_TTL=1h")
	atlas.AwaitCard("borg/0", lease.CardFree)
	borg.Crash()
	etcd := atlas.Etcd(atlas.Credentials())
	var identity struct{ ID string }
	harness.Must(t, json.Unmarshal([]byte(borg.Read("home-borg/data/box.json")), &identity))
	_, err := etcd.Put(t.Context(), "/dibs/live/up/"+identity.ID, `{"pid":1,"release":"old","protocol":6}`)
	harness.Must(t, err)
	atlas.AwaitCard("borg/0", lease.CardUndecidable)
	before := atlas.Revision()

	harness.Equal(t, "the box", atlas.Status().Boxes[1].State, protocol.BoxIncompatible)
	harness.Contains(t, atlas.Dibs(0, "status").Prose(), "borg speaks protocol 6")
	atlas.Dibs(harness.ExitProtocol, "run", "--box", "borg", "--", "true")
	atlas.Dibs(harness.ExitProtocol, "submit", "--box", "borg", "--", "true")
	harness.Equal(t, "the store's revision", atlas.Revision(), before)
	atlas.Dibs(0, "submit", "--anywhere", "--", "true").Says("left out: borg speaks protocol 6")
}

func TestRollingRestartLosesRepeatsAndInterruptsNoJob(t *testing.T) {
	atlas, borg := newJobPair(t)
	boxes := []*harness.Box{atlas, borg, atlas.Sibling("cray").Join(atlas)}
	atlas.AwaitRoles("atlas:voter borg:voter cray:voter")
	const work = `echo start $0 >>marks-$(dirname $DIBS_GPUS); sleep 0.3; echo end $0 >>marks-$(dirname $DIBS_GPUS)`
	var names []string
	load := func() {
		for i := range 9 {
			names = append(names, fmt.Sprint("job", len(names)))
			name, where := names[len(names)-1], [][]string{{"--anywhere"}, {}, {"--box", boxes[(i+1)%3].Name()}}[i/3]
			boxes[i%3].Dibs(0, slices.Concat([]string{"submit", "--id", name}, where, []string{"--", "sh", "-c", work, name})...)
		}
	}
	// First as the manual has it, and then with no drain and no warning.
	for _, graceful := range []bool{true, false} {
		for i, b := range boxes {
			if load(); graceful {
				boxes[(i+1)%3].Dibs(0, "drain", b.Name())
				b.Dibs(0, "stop")
			} else {
				b.Crash()
			}
			b.Serve().Await("the lab is whole", func() bool { return *b.Members().Survives == 1 })
			b.Dibs(0, "resume")
		}
	}
	for _, name := range names {
		atlas.Dibs(0, "wait", name)
	}
	var ran []string
	for _, b := range boxes {
		for marks := range slices.Chunk(strings.Fields(b.Read("marks-"+b.Name())), 4) {
			harness.Equal(t, "the next marks on "+b.Name(), strings.Join(marks, " "), fmt.Sprintf("start %[1]s end %[1]s", marks[1]))
			ran = append(ran, marks[1])
		}
		b.Await("its spool is empty", func() bool { return len(b.Glob("jobs/active/*")) == 0 })
	}
	harness.Equal(t, "the jobs that ran", fmt.Sprint(slices.Sorted(slices.Values(ran))), fmt.Sprint(slices.Sorted(slices.Values(names))))
}

func TestKeyNamesOneJobThroughARestoreAndAJoin(t *testing.T) {
	atlas, borg := newJobPair(t)
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	borg.Submit("once")
	borg.Started("once")
	waiter := atlas.Start("wait", "once")
	atlas.AwaitJob("once", lease.Running)
	borg.Crash()
	atlas.Dibs(0, "lab", "restore", "lab.dibs")
	atlas.Dibs(harness.ExitCannotDecide, "submit", "--id", "once", "--", "true").Says("borg may have that job")
	waiter.Says("borg may have that job")
	borg.Serve().AwaitCard("borg/0", lease.CardHeld)
	borg.Submit("twice")

	cray := atlas.Sibling("cray").Serve()
	cray.Dibs(0, "submit", "--id", "twice", "--", "true")
	cray.Dibs(0, "wait", "twice")
	cray.Dibs(0, "submit", "--id", "once", "--", "sleep", "600")
	cray.Dibs(harness.ExitFailed, "lab", "join", atlas.Invite(), "--listen", cray.Address()).Says("the lab has a job with the same id")
	cray.Dibs(0, "cancel", "once")
	cray.Join(atlas, "--never-vote")
	harness.Equal(t, "the lab's own jobs", fmt.Sprint(cray.Show("once").State, " ", cray.Show("twice").State), "running queued")
}

// A lease on the job's file holds the coordinator up between its last read of the store and its write.
func TestKeyedSubmitWhoseWriteIsInDoubtSaysSoAndRunsOnce(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	voter := atlas.Coordinator()
	account, err := user.Current()
	harness.Must(t, err)
	result, err := os.OpenFile(borg.Data("jobs/active/"+string(protocol.KeyedJobID(account.Username, "once"))+".result"), os.O_CREATE|os.O_RDONLY, 0o600)
	harness.Must(t, err)
	defer result.Close()
	_, err = unix.FcntlInt(result.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	harness.Must(t, err)

	submit := borg.Start("submit", "--id", "once", "--lane", "once", "--", "job", borg.Jobs, "once")
	borg.Await("it is about to write the file", func() bool {
		next, _ := unix.FcntlInt(result.Fd(), unix.F_GETLEASE, 0)
		return next == unix.F_UNLCK
	})
	atlas.Signal(voter, syscall.SIGSTOP)
	harness.Must(t, result.Close())
	submit.Exits(harness.ExitCannotDecide).Says("may have been queued", "the same --id")

	atlas.Signal(voter, syscall.SIGCONT)
	borg.Started("once")
	borg.Submit("once")
	borg.End("once")
	borg.Dibs(0, "wait", "once")
	harness.Equal(t, "the jobs that ran", borg.Order(), "once")
}

func TestJobThatWaitsAcrossALeaveIsCancelledUnlessItsWaitWasOver(t *testing.T) {
	atlas, borg := newJobPair(t)
	borg.Submit("running")
	atlas.End("done", "released")
	atlas.Dibs(0, "wait", atlas.Submit("done"))
	borg.Submit("released", "--after", "done")
	atlas.Submit("stranded", "--after", "running")
	borg.Dibs(0, "lab", "leave")
	borg.End("running")
	borg.Dibs(0, "wait", "released")
	atlas.Dibs(harness.ExitFailed, "wait", "stranded").Says("no longer in this lab")
}
