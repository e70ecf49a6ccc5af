//go:build root

package root

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// newMemoryGroup makes a cgroup of 32 MiB, inside the test's own where it can. It returns a shell line that enters it and outgrows it.
func newMemoryGroup(b *harness.Box) string {
	own, err := os.ReadFile("/proc/self/cgroup")
	harness.Must(b.T, err)
	parent, limit, swap := "/sys/fs/cgroup", "memory.max", "memory.swap.max"
	if v1 := regexp.MustCompile(`:memory:(.*)`).FindSubmatch(own); v1 != nil {
		parent, limit, swap = "/sys/fs/cgroup/memory"+string(v1[1]), "memory.limit_in_bytes", "memory.swappiness"
	}
	dir, err := os.MkdirTemp(parent, "dibs-test-")
	if err == nil {
		b.T.Cleanup(func() {
			harness.Must(b.T, harness.EndProcesses(b.Dir))
			b.Await("the cgroup is removed", func() bool { return os.Remove(dir) == nil })
		})
		err = os.WriteFile(filepath.Join(dir, limit), []byte("32M"), 0)
	}
	if err != nil {
		b.T.Skipf("no cgroup with a limit on memory can be made here: %v", err)
	}
	_ = os.WriteFile(filepath.Join(dir, swap), []byte("0"), 0) // a kernel without swap lacks the file
	return "echo $$ >" + dir + "/cgroup.procs && exec dd if=/dev/zero of=/dev/null bs=128M count=1"
}

func TestKillForLackOfRAMIsToldFromAnyOther(t *testing.T) {
	// The kernel counts its kills over the whole box, so this test runs beside no other.
	b := harness.NewBox(struct{ testing.TB }{t}, "DIBS_CARDS=2")
	hog := newMemoryGroup(b)
	const told = "for lack of RAM"
	b.Submit("bystander")
	bystander := b.Started("bystander")

	plain := b.AwaitJob(b.SubmitLine("kill -9 $$"), lease.Failed)
	harness.Contains(t, plain.Reason, "signal 9")
	harness.Equal(t, "what a run says of a plain kill", b.Dibs(137, "run", "--", "sh", "-c", "kill -9 $$").Stderr(), "")

	for _, c := range []struct {
		name, line string
		code       int
	}{
		{"the command", hog, 137},
		{"a launcher's worker", "sh -c 'sleep 1.5; " + hog + "'; exit 1", 1},
		{"a worker that fails at once", "sh -c '" + hog + "'; exit 1", 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := b.With()
			b.T = t
			id := b.SubmitLine(c.line)
			job := b.AwaitJob(id, lease.Failed)
			harness.Equal(t, "the exit code", *job.ExitCode, c.code)
			harness.Contains(t, b.Dibs(0, "show", id).Stdout(), told)
			harness.Equal(t, "the flag", job.Used.OutOfMemory, true)
			b.Dibs(c.code, "run", "--", "sh", "-c", c.line).Says(told)
		})
	}
	harness.Equal(t, "the flag of a job that got over it", b.AwaitJob(b.SubmitLine("sh -c '"+hog+"'; true"), lease.Succeeded).Used.OutOfMemory, false)

	// A process that ends within 3 s of a kill is taken for its victim.
	b.Throughout(6*time.Second, func() { b.AwaitJob("bystander", lease.Running) })
	b.Kill(bystander.Process)
	harness.Equal(t, "that a later plain kill is put down to memory", strings.Contains(b.AwaitJob("bystander", lease.Failed).Reason, told), false)
}
