package cards

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestCoresAndRAMAreWaitedForLikeCards(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=4", "DIBS_RESOURCES_CPUS=8", "DIBS_RESOURCES_RAM=64G")
	b.Hold("cores", "--cpus", "6")
	ram := b.Reserve("--for", "1h", "--ram", "60G", "--lane", "ram")
	b.Line(0, "check --cpus 2 --ram 4G")
	b.Line(harness.ExitNotNow, "check --cpus 3").Says("2 cores to spare", "lane cores")
	b.Line(harness.ExitNotNow, "run --no-wait --gpus 0 --ram 5G -- true").Says("4 GiB of RAM to spare", "lane ram")
	b.Line(0, "run --no-wait --lane ram --ram 60G -- true")
	b.Enqueue("both", "--cpus", "8", "--ram", "5G").Says("8 cores")
	b.Line(harness.ExitNotNow, "run --no-wait --cpus 1 -- true").Says("earlier in the queue")
	b.Gets("", "3")
	b.End("cores")
	b.Crash()
	b.StillWaits("both")
	b.Dibs(0, "release", ram)
	b.StartsAlone("both")
}

func TestCommandIsTiedToCoresNearItsCard(t *testing.T) {
	const show = "grep Cpus_allowed_list /proc/self/status"
	b := harness.NewBox(t).Fitted(harness.A10, harness.A10)
	coresIn := func(line string) string { return strings.Fields(line)[1] }
	all := coresIn(b.Sh(show))
	cores := lease.CoreSet(all).List()
	if len(cores) < 2 {
		t.Skip("it takes two cores")
	}
	first, last := fmt.Sprint(cores[0]), fmt.Sprint(cores[len(cores)-1])
	b.Write(b.Tool("topo"), fmt.Sprintf("\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tSYS\t%s\nGPU1\tSYS\t X \t%s\n", last, first))
	tied := func(flags, want string) {
		t.Helper()
		harness.Equal(t, "the cores of a run with "+flags, coresIn(b.Sh(`dibs run `+flags+` -- `+show)), want)
		harness.Equal(t, "the cores of a job with "+flags, coresIn(b.Output(show, strings.Fields(flags)...)), want)
	}
	tied("--gpu 0 --cpus 1", last)
	tied("--gpu 1 --cpus 1", first)
	tied("--gpu 0", all)
	b.Submit("holder", "--gpus", "0", "--cpus", "1")
	harness.Equal(t, "the cores in show", string(b.AwaitJob("holder", lease.Running).Cores), first)
	b.Crash()
	tied("--gpu 1 --cpus 1", fmt.Sprint(cores[1]))
}

func TestNumberOfThreadsIsSetUnlessTheUserHasChosenOne(t *testing.T) {
	const show = `echo "$DIBS_CPUS/$OMP_NUM_THREADS"`
	b := harness.NewBox(t, "DIBS_RESOURCES_CPUS=8")
	for _, c := range [][3]string{{"", "", "/"}, {"", "--cpus 3", "3/3"}, {"5", "--cpus 3", "3/5"}, {"5", "--ram 1M", "/5"}} {
		user := b.With("OMP_NUM_THREADS=" + c[0])
		harness.Equal(t, fmt.Sprint("what a run has for ", c), user.Sh(`dibs run `+c[1]+` -- sh -c "$0"`, show), c[2]+"\n")
		harness.Equal(t, fmt.Sprint("what a job has for ", c), user.Output(show, strings.Fields(c[1])...), c[2]+"\n")
	}
	harness.Equal(t, "what an inner run has", b.Sh(`dibs run --cpus 4 -- dibs run --cpus 2 -- sh -c "$0"`, show), "2/2\n")
	harness.Equal(t, "that doctor knows the variable", strings.Contains(b.Line(0, "run --cpus 1 -- dibs doctor").Stdout(), "DIBS_CPUS"), false)
}

func TestDriversRunsHaveCoresOfTheirOwn(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_RESOURCES_CPUS=4")
	b.Line(0, "run --gpus 0 -- dibs run --no-wait --cpus 4 -- true")
	b.Line(0, "run --gpus 0 --cpus 1 -- dibs run --no-wait --cpus 3 -- true")
	b.Line(harness.ExitUsage, "run --gpus 0 --cpus 2 -- dibs run --cpus 3 -- true").Says("too little left", "out of the outer command")
	b.Line(harness.ExitUsage, "run --cpus 2 -- dibs run --cpus 3 -- true").Says("lacks 1 core", "could deadlock")

	driver := b.SubmitLine(fmt.Sprintf("dibs run --lane one --cpus 3 -- job %s one & job %[1]s gate; dibs run --lane two --cpus 3 -- job %[1]s two; wait", b.Jobs), "--gpus", "0")
	b.Started("one")
	b.End("gate")
	b.StillWaits("two")
	b.End("one", "two")
	b.Dibs(0, "wait", driver)
}

// hogMain fills 64 MiB, and then becomes a job's parent.
func hogMain() {
	memory := bytes.Repeat([]byte{1}, 64<<20)
	_ = exec.Command("job", os.Args[1:]...).Run()
	runtime.KeepAlive(memory)
}

func TestShowGivesWhatAJobHasUsed(t *testing.T) {
	b := harness.NewBox(t).Fitted(harness.A10)
	hog, err := exec.LookPath("hog")
	harness.Must(t, err)
	id := b.SubmitLine(fmt.Sprintf("for name in one two three; do %s %s $name & done; wait", hog, b.Jobs))
	b.Started("two")
	b.Started("three")
	b.Write(b.Tool("apps"), fmt.Sprintf("GPU-atlas-0, %d, 9000, python3\n", b.Started("one").Process.PID))
	b.Await("a probe has seen its memory", func() bool { used := b.Card(0).Holders[0].MemoryUsedMiB; return used != nil && *used > 0 })
	// Nothing shows when the keeper has sampled the tree, and it rests in proportion to what its last sample cost.
	b.Throughout(4*time.Second, func() { harness.Equal(t, "what a running job has used", b.Show(id).Used, nil) })
	b.Write(b.Tool("apps"), "")
	b.End("one", "two", "three")
	b.AwaitJob(id, lease.Succeeded)
	b.Line(0, "stop")
	used := b.Show(id).Used
	if *used.CPUSeconds < 0.01 || *used.PeakRAMMiB < 3*64 || *used.PeakGPUMiB != 9000 || used.OutOfMemory {
		t.Errorf("it has used %v s, %v of RAM and %v of its card", *used.CPUSeconds, *used.PeakRAMMiB, *used.PeakGPUMiB)
	}
	harness.Contains(t, b.Dibs(0, "show", id).Stdout(), "CPU time", "peak RAM", "peak GPU", "9000 MiB")

	b.End("brief")
	id = b.SubmitLine(hog + " " + b.Jobs + " brief")
	harness.Equal(t, "that a brief job's peak is seen", *b.AwaitJob(id, lease.Succeeded).Used.PeakRAMMiB >= 64, true)
}
