package jobs

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// oneCPU is one that the tests may use.
func oneCPU() string {
	cpus := holder.AttributesOf(lease.PID(os.Getpid())).CPUs
	return strings.FieldsFunc(cpus, func(r rune) bool { return r == ',' || r == '-' })[0]
}

func TestJobHasItsSubmittersAttributesThoughItWaitsThroughARestart(t *testing.T) {
	harness.Needs(t, "taskset", "ionice", "chrt", "setarch", "setpriv", "choom")
	b := harness.NewBox(t).Ordinary()
	b.Dibs(0, "drain")
	shells := map[string]*harness.Box{}
	for _, shell := range []*harness.Box{
		b,
		b.Typing("ulimit -n 300; ulimit -S -t 900; ulimit -S -s 4096; ulimit -S -c 0"),
		b.Typing("ulimit -S -n 300"),
		b.Under("nice", "-n", "7", "taskset", "-c", oneCPU(), "ionice", "-c", "3"),
		b.Under("chrt", "--batch", "0", "choom", "-n", "600", "--"),
		b.Under("chrt", "--idle", "0", "setpriv", "--no-new-privs"),
		b.Under("setarch", "--uname-2.6", "nohup"),
	} {
		shells[shell.SubmitLine(harness.ShowAttributes)] = shell
	}
	b.Dibs(0, "stop")
	b.Dibs(0, "resume")
	for id, shell := range shells {
		b.Dibs(0, "wait", id)
		harness.Equal(t, fmt.Sprint("what a job has under ", shell.Prefix), b.Dibs(0, "logs", id).Stdout(), shell.ShellsAttributes())
	}
}

func TestCoordinatorShedsWhatItsStarterHad(t *testing.T) {
	harness.Needs(t, "taskset", "ionice", "chrt")
	b := harness.NewBox(t).Ordinary()
	b.Typing("ulimit -S -t 900; ulimit -S -n 256; ulimit -S -f 500000").Under("taskset", "-c", oneCPU(), "ionice", "-c", "3", "chrt", "--batch", "0").Dibs(0, "status")
	own, its := holder.AttributesOf(lease.PID(os.Getpid())), holder.AttributesOf(b.Coordinator().PID)
	harness.Equal(t, "the coordinator's CPU time, CPUs and policy", fmt.Sprint(its.Limits[0].Soft, its.CPUs, its.Policy), fmt.Sprint(own.Limits[0].Hard, holder.AttributesOf(1).CPUs, 0))
	harness.Equal(t, "what a job has", b.Output(harness.ShowAttributes), b.ShellsAttributes())
	harness.Equal(t, "that doctor warns", strings.Contains(b.Dibs(0, "doctor").Stdout(), "could not shed"), false)
}

func TestJobHasNoneOfTheSignalsThatTheCoordinatorsStarterBlockedOrIgnored(t *testing.T) {
	b := harness.NewBox(t)
	if exec.Command("env", "--block-signal", "true").Run() != nil {
		t.Skip("this env cannot block a signal")
	}
	odd := b.Under("env", "--block-signal=USR1,ALRM", "--ignore-signal=TSTP,TTOU,CONT,HUP")
	const show = "grep ^Sig[BI] /proc/self/status"
	for _, start := range [][]string{{"status"}, {"serve"}} {
		odd.Start(start...)
		b.Await("it serves", func() bool { return harness.Exists(b.Home + "/run/dibs.sock") })
		b.Dibs(0, "submit", "--id", start[0], "--", "grep", "^Sig[BI]", "/proc/self/status")
		b.Dibs(0, "wait", start[0])
		harness.Equal(t, "the signals after "+start[0], b.Dibs(0, "logs", start[0]).Stdout(), b.Sh("exec "+show))
		b.Dibs(0, "stop")
	}
}

func TestWhatACoordinatorCannotShedIsNamedWithARemedyThatWorks(t *testing.T) {
	b := harness.NewBox(t).Ordinary()
	b.Typing("ulimit -t 900; ulimit -n 256").Dibs(0, "status")
	const remedy = "dibs stop && dibs serve --detach"
	harness.Contains(t, b.Dibs(0, "doctor").Stdout(), "could not shed", "cpu time of 900", "open files of 256", remedy)
	b.Dibs(0, "drain")
	queued := b.Dibs(0, "submit", "--id", "queued", "--", "sh", "-c", harness.ShowAttributes)
	queued.Says("open files of 256", remedy)

	b.Sh(remedy)
	b.Dibs(0, "resume")
	b.Dibs(0, "wait", "queued")
	harness.Equal(t, "what the job has", b.Dibs(0, "logs", "queued").Stdout(), b.ShellsAttributes())
	harness.Equal(t, "that doctor warns", strings.Contains(b.Dibs(0, "doctor").Stdout(), "could not shed"), false)
}

func TestLimitThatEndsAJobSparesItsKeeper(t *testing.T) {
	b := harness.NewBox(t).Serve()
	id := b.Typing("ulimit -S -t 1").SubmitLine("while :; do :; done")
	const bySIGXCPU = 128 + 24
	b.Dibs(bySIGXCPU, "wait", id)
	b.Under("nice").Dibs(0, "submit", "--id", "missing", "--box", "atlas", "--", "./missing")
	b.Dibs(127, "wait", "missing")
}

func TestJobOnAnotherBoxHasItsSubmittersLimitsAndThatBoxsCPUs(t *testing.T) {
	harness.Needs(t, "taskset")
	atlas, _ := newJobPair(t)
	shell := atlas.Typing("ulimit -n 300").Under("nice", "-n", "7")
	harness.Equal(t, "what the job has", shell.Under("taskset", "-c", oneCPU()).Output(harness.ShowAttributes, "--box", "borg"), shell.ShellsAttributes())
}

func TestPythonIsUnbufferedUnlessTheUserSaysOtherwise(t *testing.T) {
	b := harness.NewBox(t)
	const show = `echo "[${PYTHONUNBUFFERED-unset}]"`
	harness.Equal(t, "a job's setting", b.Output(show), "[1]\n")
	harness.Equal(t, "the user's own", b.With("PYTHONUNBUFFERED=").Output(show), "[]\n")
	harness.Equal(t, "a run's", b.Dibs(0, "run", "--", "sh", "-c", show).Stdout(), "[unset]\n")

	harness.Needs(t, "python3")
	b.Dibs(0, "submit", "--id", "python", "--", "python3", "-c", "import time; print('epoch 1'); time.sleep(600)")
	b.Await("its log has the line", func() bool { return b.Dibs(0, "logs", "python").Stdout() == "epoch 1\n" })
}
