package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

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
