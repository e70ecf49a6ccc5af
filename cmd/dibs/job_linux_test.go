package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// submit queues a job under its name as lane and key. flags are as for run.
func (b *box) submit(name string, flags ...string) string {
	b.t.Helper()
	var jobFlags []string
	if i := slices.Index(flags, "--"); i >= 0 {
		flags, jobFlags = flags[:i], flags[i+1:]
	}
	return strings.TrimSpace(b.dibs(0, slices.Concat([]string{"submit", "--id", name, "--lane", name}, flags, []string{"--", "job", b.jobs, name}, jobFlags)...).stdout())
}

func (b *box) show(job string) protocol.Job {
	b.t.Helper()
	return decode[protocol.Job](b.dibs(0, "show", job, "--json"))
}

func (b *box) awaitJob(name string, state lease.JobState) (job protocol.Job) {
	b.t.Helper()
	b.await(fmt.Sprintf("job %s is %s", name, state), func() bool {
		job = b.show(name)
		return job.State == state || job.State.Finished()
	})
	equal(b.t, fmt.Sprintf("the state of %s (%s)", name, job.Reason), job.State, state)
	return job
}

// secretFiles lists the files in a box's home that have the tests' one secret.
func (b *box) secretFiles() (paths []string) {
	_ = filepath.WalkDir(b.home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("hunter2")) {
				paths = append(paths, path)
			}
		}
		return nil
	})
	return paths
}

func TestJobsAndRunsShareOneQueueThatSurvivesAReboot(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	running := len(processesOf(b.dir))
	b.with("TOKEN=hunter2").submit("second")
	b.submit("third", "--after", "second")
	b.submit("fourth")
	if now := len(processesOf(b.dir)); now > running+1 { // the run's witness may be new
		t.Fatalf("three queued jobs took the processes from %d to %d", running, now)
	}
	secrets := b.secretFiles()
	equal(t, "the files with the secret", fmt.Sprint(len(secrets), filepath.Ext(secrets[0])), "1.env")
	private(t, secrets[0])
	b.enqueue("fifth")
	equal(t, "the queue", b.queue(), "second third fourth fifth")

	b.end("first", "second", "third", "fourth")
	b.started("fifth")
	equal(t, "the order", b.order(), "first second third fourth fifth")
	equal(t, "the files with the secret", len(b.secretFiles()), 0)

	b.submit("sixth")
	b.dibs(0, "stop")
	must(t, errors.Join(endProcesses(b.dir), os.RemoveAll(b.home+"/run")))
	b.awaitJob("sixth", lease.Running)
	b.startsAlone("sixth")
}

func TestKeeperOutlivesTheCoordinatorAndKeepsTheResult(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "submit", "--id", "long", "--", "sh", "-c", `job "$0" long; echo done; exit 7`, b.jobs)
	b.started("long")
	waiter, follower := b.start("wait", "long"), b.start("logs", "-f", "long")
	b.kill(b.coordinator())
	equal(t, "the verdict", *b.show("long").Verdict, lease.Alive)
	b.end("long")
	waiter.exits(7)
	equal(t, "the log", follower.exits(0).stdout(), "done\n")

	// This one ends while nothing runs, and the box then reboots.
	b.submit("unseen")
	job := b.started("unseen")
	b.kill(b.coordinator())
	b.end("unseen")
	b.awaitDeath(job.Parent)
	must(t, os.RemoveAll(b.home+"/run"))
	b.dibs(0, "wait", "unseen")
	equal(t, "the order", b.order(), "long unseen")
}

func TestJobWhoseKeeperIsKilledKeepsItsCardAndIsThenLost(t *testing.T) {
	b := newBox(t)
	b.submit("orphan")
	b.submit("next")
	b.kill(b.started("orphan").Parent)
	b.stillWaits("next")
	equal(t, "the state", b.show("orphan").State, lease.Running)
	b.end("orphan")
	b.dibs(exitFailed, "wait", "orphan").says("is lost", "left no result")
	b.startsAlone("next")
	equal(t, "the order", b.order(), "orphan next")
}

func TestCancelEndsTheWholeTree(t *testing.T) {
	b := newBox(t, "DIBS_KILL_GRACE=200ms")
	for _, name := range []string{"kept", "keeperless"} {
		b.submit(name, "--", "-stubborn", "-child", "setsid")
		job, child := b.started(name), b.started(name+"-child")
		if name == "keeperless" {
			b.kill(job.Parent)
		}
		b.dibs(0, "cancel", name)
		b.awaitJob(name, lease.Cancelled)
		b.awaitDeath(job.Process)
		b.awaitDeath(child.Process)
		contains(t, b.read("jobs/"+name+".signals"), "terminated")
	}
}

func TestLeftoversKeepAJobRunning(t *testing.T) {
	b := newBox(t)
	b.submit("parent", "--", "-child", "hidden", "-leave")
	b.submit("next", "--kill-leftovers", "--", "-child", "plain", "-leave")
	b.awaitDeath(b.started("parent").Process)
	b.stillWaits("next")
	b.await("the job says why it runs on", func() bool { return strings.Contains(b.show("parent").Reason, "left processes behind") })
	b.dibs(0, "cancel", "parent")
	b.dibs(exitFailed, "wait", "parent").says("was cancelled")
	b.dibs(0, "wait", "next")
}

func TestForcedJobIsNotStartedAgainAndKeepsItsResult(t *testing.T) {
	b := newBox(t)
	id := b.submit("forced")
	b.started("forced")
	b.dibs(exitNotNow, "release", id).says("dibs cancel")
	b.dibs(0, "release", id, "--force", "--reason", "it needs no card")
	b.dibs(0, "stop")
	contains(t, b.show(id).Reason, "may still run")
	b.dibs(exitNotNow, "drain", "--wait", "0").says(id)
	b.end("forced")
	b.dibs(0, "wait", id)
	equal(t, "the order", b.order(), "forced")
}

func TestLogsAreCappedAndThenRemoved(t *testing.T) {
	b := newBox(t, "DIBS_JOBS_LOG_LIMIT=1M")
	id := strings.TrimSpace(b.dibs(0, "submit", "--", "sh", "-c", `head -c 20000000 /dev/zero | tr '\0' x; echo end; job "$0" loud`, b.jobs).stdout())
	b.started("loud")
	b.await("the disk has been given back", func() bool {
		var facts syscall.Stat_t
		return syscall.Stat(b.data("jobs/kept/"+id+".stdout"), &facts) == nil && facts.Blocks*512 < 2<<20
	})
	log := b.dibs(0, "logs", id).says("18951428 bytes are left out").stdout()
	equal(t, "the log", log == strings.Repeat("x", 1<<20-4)+"end\n", true)

	b.dibs(0, "stop")
	b.with("DIBS_JOBS_KEEP_LOGS=1s").serve().end("loud")
	b.dibs(0, "wait", id)
	b.await("the logs are gone", func() bool { return len(b.glob("jobs/kept/*")) == 0 })
	b.dibs(exitFailed, "logs", id).says("jobs.keep_logs")
	contains(t, b.dibs(0, "show", id, "--logs").says("are gone").stdout(), "succeeded")
}

func TestJobSaysWhyItCouldNotRun(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	b.write("folder/x", "")
	b.spawn(b.command("sh", "-c", "cd folder && dibs submit --id homeless -- true")).exits(0)
	damaged := b.submit("damaged")
	b.dibs(0, "stop")
	must(t, errors.Join(os.RemoveAll(b.path("folder")), os.WriteFile(b.data("jobs/active/"+damaged+".json"), []byte("{"), 0o600)))
	b.end("first")
	b.dibs(exitFailed, "wait", "homeless").says("cannot enter the folder", "no such file")
	b.dibs(exitFailed, "wait", "damaged").says("is lost", "does not have its files")
	equal(t, "the files left", len(b.glob("jobs/active/*")), 0)
}

func TestRestoredStoreStartsNoJobAgainAndLosesNone(t *testing.T) {
	b := newBox(t)
	b.submit("done")
	b.started("done")
	b.submit("running")
	b.submit("queued", "--after", "done")
	b.dibs(0, "lab", "backup", "box.dibs")
	b.end("done")
	b.started("running")
	b.submit("later")
	b.dibs(exitNotNow, "drain", "--wait", "0")

	b.dibs(0, "lab", "restore", "box.dibs")
	b.submit("done")
	equal(t, "the states", fmt.Sprint(b.show("done").State, " ", b.show("running").State, " ", b.status().Boxes[0].State), "succeeded running draining")
	b.dibs(0, "resume")
	b.end("running", "queued", "later")
	b.dibs(0, "wait", "later")
	equal(t, "the order", b.order(), "done running queued later")
	equal(t, "the jobs", len(decode[protocol.Jobs](b.dibs(0, "jobs", "--json")).Jobs), 4)
}

func TestDrainWaitsKillsNothingAndSurvivesRestarts(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2")
	id := b.submit("running")
	b.started("running")
	drain := b.start("drain").says("waits for", id)
	b.submit("queued")
	b.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("draining", "dibs resume atlas")
	b.dibs(exitNotNow, "drain", "--wait", "100ms").says(id, "goes on draining")
	b.kill(b.coordinator())
	equal(t, "the idle card", b.card(1).State, lease.CardDraining)
	b.end("running")
	drain.exits(0).says("is idle")
	b.dibs(0, "wait", id)

	b.dibs(0, "stop")
	must(t, os.RemoveAll(b.home+"/run"))
	b.stillWaits("queued")
	b.dibs(exitUsage, "drain", "nowhere")
	b.dibs(0, "resume", "atlas")
	b.started("queued")
	b.dibs(0, "stop")
	equal(t, "the box", b.status().Boxes[0].State, protocol.BoxUp)
}

func TestEveryJobRunsOnceThroughRandomCrashes(t *testing.T) {
	const jobs = 40
	b := newBox(t, shortTTL)
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	b.dibs(0, "drain")
	var want []string
	for i := range jobs {
		want = append(want, fmt.Sprint("job", i))
		b.end(want[i])
		b.submit(want[i])
	}
	b.dibs(0, "resume")
	for len(strings.Fields(b.order())) < jobs {
		coordinator := b.coordinator()
		time.Sleep(time.Duration(random.Int64N(int64(150 * time.Millisecond)))) // where the crash falls
		b.kill(coordinator)
	}
	for _, name := range want {
		b.dibs(0, "wait", name)
		b.startsAlone(name)
	}
	equal(t, "the order", b.order(), strings.Join(want, " "))
}

func TestTimeLimitsHoldWithoutAKeeperAndWithoutACoordinator(t *testing.T) {
	b := newBox(t)
	b.submit("slow", "--timeout", "2s")
	b.kill(b.started("slow").Parent)
	b.dibs(124, "wait", "slow")

	b.hold("first")
	b.submit("late", "--wait", "1s")
	b.dibs(0, "stop")
	b.end("first")
	b.throughout(4500*time.Millisecond, func() { b.notStarted("late") })
	b.dibs(exitFailed, "wait", "late").says("the wait ran out")
}

func TestCoordinatorWithNoDescriptorsLosesNoJob(t *testing.T) {
	b := newBox(t)
	b.reserve("--for", "2s", "--lane", "first")
	b.end("one", "two")
	b.submit("one")
	b.submit("two")
	pid := int(b.coordinator().PID)
	var limit unix.Rlimit
	must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
	must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
	b.await("it has tried to start one", func() bool {
		return strings.Contains(b.read("home/logs/coordinator.log"), "cannot start jobs") || b.order() != ""
	})
	must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil))
	b.dibs(0, "wait", "two")
	equal(t, "the order", b.order(), "one two")
}
