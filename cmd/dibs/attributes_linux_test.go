package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// showAttributes prints what a process has from its shell. The limit on file locks is left out, because it marks a hold.
const showAttributes = `grep -v locks /proc/self/limits
grep -E '^(Cpus_allowed_list|NoNewPrivs|THP_enabled|SigIgn|SigBlk|Umask)' /proc/self/status
cut -d' ' -f19,40,41 /proc/self/stat
cat /proc/self/oom_score_adj /proc/self/personality
ionice || true`

// typing runs each command in a shell that has run a line first.
func (b *box) typing(line string) *box { return b.under("sh", "-ec", line+`; exec "$@"`, "sh") }

// output submits a shell line, and returns what the job printed.
func (b *box) output(line string, flags ...string) string {
	b.t.Helper()
	id := b.submitLine(line, flags...)
	b.dibs(0, "wait", id)
	return b.dibs(0, "logs", id).stdout()
}

func (b *box) submitLine(line string, flags ...string) string {
	b.t.Helper()
	return strings.TrimSpace(b.dibs(0, append(append([]string{"submit"}, flags...), "--", "sh", "-c", line)...).stdout())
}

func (b *box) shellsAttributes() string {
	b.t.Helper()
	return b.spawn(b.command("sh", "-c", showAttributes)).exits(0).stdout()
}

// oneCPU is one that the tests may use.
func oneCPU() string {
	cpus := holder.AttributesOf(lease.PID(os.Getpid())).CPUs
	return strings.FieldsFunc(cpus, func(r rune) bool { return r == ',' || r == '-' })[0]
}

func needs(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
}

func TestJobHasItsSubmittersAttributesThoughItWaitsThroughARestart(t *testing.T) {
	needs(t, "taskset", "ionice", "chrt", "setarch", "setpriv", "choom")
	b := newBox(t).ordinary()
	b.dibs(0, "drain")
	shells := map[string]*box{}
	for _, shell := range []*box{
		b,
		b.typing("ulimit -n 300; ulimit -S -t 900; ulimit -S -s 4096; ulimit -S -c 0"),
		b.typing("ulimit -S -n 300"),
		b.under("nice", "-n", "7", "taskset", "-c", oneCPU(), "ionice", "-c", "3"),
		b.under("chrt", "--batch", "0", "choom", "-n", "600", "--"),
		b.under("chrt", "--idle", "0", "setpriv", "--no-new-privs"),
		b.under("setarch", "--uname-2.6", "nohup"),
	} {
		shells[shell.submitLine(showAttributes)] = shell
	}
	b.dibs(0, "stop")
	b.dibs(0, "resume")
	for id, shell := range shells {
		b.dibs(0, "wait", id)
		equal(t, fmt.Sprint("what a job has under ", shell.prefix), b.dibs(0, "logs", id).stdout(), shell.shellsAttributes())
	}
}

func TestCoordinatorShedsWhatItsStarterHad(t *testing.T) {
	needs(t, "taskset", "ionice", "chrt")
	b := newBox(t).ordinary()
	b.typing("ulimit -S -t 900; ulimit -S -n 256; ulimit -S -f 500000").under("taskset", "-c", oneCPU(), "ionice", "-c", "3", "chrt", "--batch", "0").dibs(0, "status")
	own, its := holder.AttributesOf(lease.PID(os.Getpid())), holder.AttributesOf(b.coordinator().PID)
	equal(t, "the coordinator's CPU time, CPUs and policy", fmt.Sprint(its.Limits[0].Soft, its.CPUs, its.Policy), fmt.Sprint(own.Limits[0].Hard, holder.AttributesOf(1).CPUs, 0))
	equal(t, "what a job has", b.output(showAttributes), b.shellsAttributes())
	equal(t, "that doctor warns", strings.Contains(b.dibs(0, "doctor").stdout(), "could not shed"), false)
}

func TestJobHasNoneOfTheSignalsThatTheCoordinatorsStarterBlockedOrIgnored(t *testing.T) {
	b := newBox(t)
	if exec.Command("env", "--block-signal", "true").Run() != nil {
		t.Skip("this env cannot block a signal")
	}
	odd := b.under("env", "--block-signal=USR1,ALRM", "--ignore-signal=TSTP,TTOU,CONT,HUP")
	const show = "grep ^Sig[BI] /proc/self/status"
	for _, start := range [][]string{{"status"}, {"serve"}} {
		odd.start(start...)
		b.await("it serves", func() bool { return exists(b.home + "/run/dibs.sock") })
		b.dibs(0, "submit", "--id", start[0], "--", "grep", "^Sig[BI]", "/proc/self/status")
		b.dibs(0, "wait", start[0])
		equal(t, "the signals after "+start[0], b.dibs(0, "logs", start[0]).stdout(), b.sh("exec "+show))
		b.dibs(0, "stop")
	}
}

func TestWhatACoordinatorCannotShedIsNamedWithARemedyThatWorks(t *testing.T) {
	b := newBox(t).ordinary()
	b.typing("ulimit -t 900; ulimit -n 256").dibs(0, "status")
	const remedy = "dibs stop && dibs serve --detach"
	contains(t, b.dibs(0, "doctor").stdout(), "could not shed", "cpu time of 900", "open files of 256", remedy)
	b.dibs(0, "drain")
	queued := b.dibs(0, "submit", "--id", "queued", "--", "sh", "-c", showAttributes)
	queued.says("open files of 256", remedy)

	b.sh(remedy)
	b.dibs(0, "resume")
	b.dibs(0, "wait", "queued")
	equal(t, "what the job has", b.dibs(0, "logs", "queued").stdout(), b.shellsAttributes())
	equal(t, "that doctor warns", strings.Contains(b.dibs(0, "doctor").stdout(), "could not shed"), false)
}

func TestLimitThatEndsAJobSparesItsKeeper(t *testing.T) {
	b := newBox(t).serve()
	id := b.typing("ulimit -S -t 1").submitLine("while :; do :; done")
	const bySIGXCPU = 128 + 24
	b.dibs(bySIGXCPU, "wait", id)
	b.under("nice").dibs(0, "submit", "--id", "missing", "--box", "atlas", "--", "./missing")
	b.dibs(127, "wait", "missing")
}

func TestJobOnAnotherBoxHasItsSubmittersLimitsAndThatBoxsCPUs(t *testing.T) {
	needs(t, "taskset")
	atlas, _ := newJobPair(t)
	shell := atlas.typing("ulimit -n 300").under("nice", "-n", "7")
	equal(t, "what the job has", shell.under("taskset", "-c", oneCPU()).output(showAttributes, "--box", "borg"), shell.shellsAttributes())
}

func TestPythonIsUnbufferedUnlessTheUserSaysOtherwise(t *testing.T) {
	b := newBox(t)
	const show = `echo "[${PYTHONUNBUFFERED-unset}]"`
	equal(t, "a job's setting", b.output(show), "[1]\n")
	equal(t, "the user's own", b.with("PYTHONUNBUFFERED=").output(show), "[]\n")
	equal(t, "a run's", b.dibs(0, "run", "--", "sh", "-c", show).stdout(), "[unset]\n")

	needs(t, "python3")
	b.dibs(0, "submit", "--id", "python", "--", "python3", "-c", "import time; print('epoch 1'); time.sleep(600)")
	b.await("its log has the line", func() bool { return b.dibs(0, "logs", "python").stdout() == "epoch 1\n" })
}
