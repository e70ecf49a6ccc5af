package jobs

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

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// secretFiles lists the files in a box's home that have the tests' one secret.
func secretFiles(b *harness.Box) (paths []string) {
	_ = filepath.WalkDir(b.Home, func(path string, entry fs.DirEntry, err error) error {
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
	b := harness.NewBox(t)
	b.Hold("first")
	running := len(harness.ProcessesOf(b.Dir))
	b.With("TOKEN=hunter2").Submit("second")
	b.Submit("third", "--after", "second")
	b.Submit("fourth")
	if now := len(harness.ProcessesOf(b.Dir)); now > running+1 { // the run's witness may be new
		t.Fatalf("three queued jobs took the processes from %d to %d", running, now)
	}
	secrets := secretFiles(b)
	harness.Equal(t, "the files with the secret", fmt.Sprint(len(secrets), filepath.Ext(secrets[0])), "1.env")
	harness.Private(t, secrets[0])
	b.Enqueue("fifth")
	harness.Equal(t, "the queue", b.Queue(), "second third fourth fifth")

	b.End("first", "second", "third", "fourth")
	b.Started("fifth")
	harness.Equal(t, "the order", b.Order(), "first second third fourth fifth")
	harness.Equal(t, "the files with the secret", len(secretFiles(b)), 0)

	b.Submit("sixth")
	b.Dibs(0, "stop")
	harness.Must(t, errors.Join(harness.EndProcesses(b.Dir), os.RemoveAll(b.Home+"/run")))
	b.AwaitJob("sixth", lease.Running)
	b.StartsAlone("sixth")
}

func TestLogsAreCappedAndThenRemoved(t *testing.T) {
	b := harness.NewBox(t, "DIBS_JOBS_LOG_LIMIT=1M")
	id := strings.TrimSpace(b.Dibs(0, "submit", "--", "sh", "-c", `head -c 20000000 /dev/zero | tr '\0' x; echo end; job "$0" loud`, b.Jobs).Stdout())
	b.Started("loud")
	b.Await("the disk has been given back", func() bool {
		var facts syscall.Stat_t
		return syscall.Stat(b.Data("jobs/kept/"+id+".stdout"), &facts) == nil && facts.Blocks*512 < 2<<20
	})
	log := b.Dibs(0, "logs", id).Says("18951428 bytes are left out").Stdout()
	harness.Equal(t, "the log", log == strings.Repeat("x", 1<<20-4)+"end\n", true)

	b.Dibs(0, "stop")
	b.With("DIBS_JOBS_KEEP_LOGS=1s").Serve().End("loud")
	b.Dibs(0, "wait", id)
	b.Await("the logs are gone", func() bool { return len(b.Glob("jobs/kept/*")) == 0 })
	b.Dibs(harness.ExitFailed, "logs", id).Says("jobs.keep_logs")
	harness.Contains(t, b.Dibs(0, "show", id, "--logs").Says("are gone").Stdout(), "succeeded")
}

func TestJobSaysWhyItCouldNotRun(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	b.Write("folder/x", "")
	b.Spawn(b.Command("sh", "-c", "cd folder && dibs submit --id homeless -- true")).Exits(0)
	damaged := b.Submit("damaged")
	b.Dibs(0, "stop")
	harness.Must(t, errors.Join(os.RemoveAll(b.Path("folder")), os.WriteFile(b.Data("jobs/active/"+damaged+".json"), []byte("{"), 0o600)))
	b.End("first")
	b.Dibs(harness.ExitFailed, "wait", "homeless").Says("cannot enter the folder", "no such file")
	b.Dibs(harness.ExitFailed, "wait", "damaged").Says("is lost", "does not have its files")
	harness.Equal(t, "the files left", len(b.Glob("jobs/active/*")), 0)
}

func TestEveryJobRunsOnceThroughRandomCrashes(t *testing.T) {
	const jobs = 40
	b := harness.NewBox(t, harness.ShortTTL)
	random := rand.New(rand.NewPCG(*harness.FaultSeed, 0))
	b.Dibs(0, "drain")
	var want []string
	for i := range jobs {
		want = append(want, fmt.Sprint("job", i))
		b.End(want[i])
		b.Submit(want[i])
	}
	b.Dibs(0, "resume")
	for len(strings.Fields(b.Order())) < jobs {
		coordinator := b.Coordinator()
		time.Sleep(time.Duration(random.Int64N(int64(150 * time.Millisecond)))) // where the crash falls
		b.Kill(coordinator)
	}
	for _, name := range want {
		b.Dibs(0, "wait", name)
		b.StartsAlone(name)
	}
	harness.Equal(t, "the order", b.Order(), strings.Join(want, " "))
}

func TestCoordinatorWithNoDescriptorsLosesNoJob(t *testing.T) {
	b := harness.NewBox(t)
	b.Reserve("--for", "2s", "--lane", "first")
	b.End("one", "two")
	b.Submit("one")
	b.Submit("two")
	pid := int(b.Coordinator().PID)
	var limit unix.Rlimit
	harness.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
	harness.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
	b.Await("it has tried to start one", func() bool {
		return strings.Contains(b.Read("home/logs/coordinator.log"), "cannot start jobs") || b.Order() != ""
	})
	harness.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil))
	b.Dibs(0, "wait", "two")
	harness.Equal(t, "the order", b.Order(), "one two")
}
