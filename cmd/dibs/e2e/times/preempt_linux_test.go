package times

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	shortGrace = "DIBS_PREEMPT_GRACE=1s"
	longGrace  = "DIBS_PREEMPT_GRACE=1h"
	// saver counts its attempts, and exits with 0 when it has saved.
	saver = `trap 'echo saved $DIBS_ATTEMPT >>log; exit 0' USR1; echo began $DIBS_ATTEMPT >>log; until [ -e finish ]; do sleep 0.02; done`
)

func awaitLog(b *harness.Box, want string) {
	b.T.Helper()
	b.Await("the log is "+want, func() bool { return strings.Join(strings.Fields(b.Read("log")), " ") == want })
}

func TestPreemptedJobGoesBackToItsPlaceAndItsFollowerWaits(t *testing.T) {
	b := harness.NewBox(t, longGrace)
	job := b.SubmitLine(saver, "--preemptible", "--warn", "sigusr1")
	later := b.SubmitLine("echo later >>log", "--preemptible")
	follower := b.SubmitLine("echo follower >>log", "--after", job)
	awaitLog(b, "began 1")
	b.Line(harness.ExitNotNow, "run --no-wait -- true")
	b.Line(harness.ExitNotNow, "submit --no-wait -- true")
	harness.Equal(t, "its eviction for those who will not wait", b.Card(0).Holders[0].Eviction, nil)

	b.Dibs(0, "run", "--", "sh", "-c", "echo urgent >>log")
	awaitLog(b, "began 1 saved 1 urgent began 2")
	harness.Contains(t, b.Line(0, "history").Stdout(), "it was preempted for run")
	b.Write("finish", "")
	b.Line(0, fmt.Sprint("wait ", job, " ", later, " ", follower))
	harness.Equal(t, "its attempt", b.Show(job).Attempt, 2)
}

func TestPreemptionCostsNoRetryAndNoFailureOfAnArray(t *testing.T) {
	b := harness.NewBox(t, longGrace)
	array := b.SubmitLine(saver+"; [ $DIBS_ATTEMPT = 3 ]", "--preemptible", "--warn", "USR1", "--retries", "1", "--array", "1-1", "--max-fails", "1")
	awaitLog(b, "began 1")
	b.Line(0, "run -- true")
	awaitLog(b, "began 1 saved 1 began 2")
	b.Write("finish", "")
	b.Line(0, "wait "+array)
	harness.Equal(t, "the task's attempt", b.Show(array+".1").Attempt, 3)
}

func TestYoungestGuestIsWarnedOnceAndThenKilledAndNobodyElseIsSignalled(t *testing.T) {
	b := harness.NewBox(t, shortGrace, "DIBS_CARDS=3", "DIBS_LIMITS_USER=2")
	b.Hold("firm", "--", "--stubborn")
	b.Hold("old", "--preemptible", "--", "--stubborn")
	young, _ := b.Hold("young", "--preemptible", "--", "--stubborn", "--child", "hidden")
	b.Started("young-child")
	b.Run("urgent")
	harness.Equal(t, "who runs beside it", fmt.Sprint(b.Started("urgent").Beside), "[firm.started old.started]")
	young.Exits(harness.ExitNotNow).Says("preempted")
	harness.Equal(t, "the signals", fmt.Sprint(signalsOf(b, "firm"), "|", signalsOf(b, "old"), "|", signalsOf(b, "young")), "||terminated")
}

func TestGuestUsesAKeptCardAndIsEndedOnlyOnceTheWaiterFits(t *testing.T) {
	b := harness.NewBox(t, longGrace, "DIBS_CARDS=2")
	b.Hold("firm")
	b.Enqueue("wide", "--gpus", "2")
	b.Hold("guest", "--preemptible", "--", "--stubborn")
	b.Enqueue("narrow")
	b.StillWaits("narrow")
	harness.Equal(t, "its eviction", b.Card(1).Holders[0].Eviction, nil)
	b.Enqueue("second", "--preemptible")

	b.End("firm")
	awaitSignals(b, "guest", "terminated")
	b.StillWaits("second")
	b.End("guest")
	b.StartsAlone("wide")
}

func TestGuestIsLeftAloneWithinTheLeastRuntime(t *testing.T) {
	b := harness.NewBox(t, "DIBS_PREEMPT_MIN_RUNTIME=1h")
	b.Hold("guest", "--preemptible")
	b.Enqueue("urgent").Says("preempt.min_runtime", "expected to start within 1h")
	harness.Equal(t, "its eviction", b.Card(0).Holders[0].Eviction, nil)
}

func TestNextHolderNeverOverlapsAPreemptedOne(t *testing.T) {
	for name, fault := range map[string]func(*harness.Box, *harness.Process, harness.JobFacts){
		"the wrapper is killed": func(b *harness.Box, run *harness.Process, _ harness.JobFacts) { b.Kill(run.Identity) },
		"the keeper is killed":  func(b *harness.Box, _ *harness.Process, job harness.JobFacts) { b.Kill(job.Parent) },
		"both are killed":       func(b *harness.Box, run *harness.Process, job harness.JobFacts) { b.Kill(run.Identity, job.Parent) },
		"nothing is killed":     func(*harness.Box, *harness.Process, harness.JobFacts) {},
	} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewBox(t, shortGrace)
			run, job := b.Hold("guest", "--preemptible", "--warn", "USR1", "--", "--stubborn", "--child", "stubborn")
			b.Started("guest-child")
			fault(b, run, job)
			b.Run("urgent")
			b.Await("it is warned", func() bool { return signalsOf(b, "guest") != "" })
			b.Crash()
			b.StartsAlone("urgent")
			harness.Contains(t, signalsOf(b, "guest"), "user defined signal 1")
		})
	}
}

func TestGuestOnAnotherBoxIsEndedByItsOwnAndNotWhileThatIsSilent(t *testing.T) {
	atlas, borg, _ := harness.NewLab(t, shortGrace)
	borg.With(harness.NoAutostart).Hold("guest", "--preemptible", "--box", "atlas", "--", "--stubborn")
	borg.Crash()
	atlas.AwaitCard("atlas/0", lease.CardUndecidable)
	atlas.Enqueue("urgent")
	atlas.StillWaits("urgent")
	harness.Equal(t, "its signals", signalsOf(atlas, "guest"), "")
	borg.Serve()
	atlas.StartsAlone("urgent")
}

func TestJobForAnyBoxPreemptsOnOneOnly(t *testing.T) {
	base := harness.NewBox(t, harness.LabTTL, harness.AcceptRemote, shortGrace).Ordinary()
	atlas := base.Sibling("atlas").Found()
	borg := base.Sibling("borg").Join(atlas)
	atlas.AwaitCard("borg/0", lease.CardFree)
	atlas.Hold("first", "--preemptible")
	atlas.Line(0, "wait "+atlas.SubmitLine("true", "--anywhere"))
	harness.Equal(t, "who has held a card while one was free", len(atlas.History()), 1)
	borg.Hold("second", "--preemptible")
	atlas.Line(0, "wait "+atlas.SubmitLine("true", "--anywhere"))
	harness.Equal(t, "the guests that are left", len(atlas.Sees("atlas/0").Holders)+len(atlas.Sees("borg/0").Holders), 1)
}

func TestWarningComesBeforeATimeLimitAlsoOneThatIsMoved(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_KILL_GRACE=100ms")
	run, _ := b.Hold("run", "--timeout", "3s", "--warn", "USR1@1s", "--", "--stubborn")
	job := b.SubmitLine(saver, "--timeout", "2h", "--warn", "USR1@1h")
	awaitLog(b, "began 1")
	b.Line(0, "update "+job+" --timeout 1h1s")
	b.Line(0, "wait "+job)
	awaitLog(b, "began 1 saved 1")
	run.Exits(124)
	harness.Equal(t, "its signals", signalsOf(b, "run"), "user defined signal 1, terminated")
}

func TestCancelEndsARunOrTakesItOutOfTheQueue(t *testing.T) {
	b := harness.NewBox(t, "DIBS_KILL_GRACE=200ms")
	run, job := b.Hold("run", "--", "--stubborn", "--child", "hidden")
	b.Started("run-child")
	waiter := b.Enqueue("waiter")
	b.Line(0, "cancel "+string(b.Status().Queue[0].ID))
	waiter.Exits(harness.ExitFailed).Says("took this request out of the queue")

	b.With("DIBS_LANES_GUARD=true").Line(harness.ExitNotAllowed, "cancel "+string(job.Hold))
	b.Line(0, "cancel "+string(job.Hold[:6])).Says("was cancelled")
	run.Exits(137).Says("cancelled it")
	b.Run("next")
	b.StartsAlone("next")
	harness.Equal(t, "its signals", signalsOf(b, "run"), "terminated")
	harness.Equal(t, "the cause on record", b.History()[0].Eviction.Cause, lease.CancelledRun)
}

func TestMistakesAboutConsentAreNamed(t *testing.T) {
	b := harness.NewBox(t)
	for flags, want := range map[string]string{
		"--warn KILL": "USR1", "--warn USR1@5": "unit", "--warn=": "no signal", "--warn USR1@2h --timeout 1h": "very start",
		"--idle-timeout 0s": "longer than 0", "--gpus 0 --preemptible": "no card", "--gpus 0 --idle-timeout 1h": "no card",
	} {
		b.Line(harness.ExitUsage, "run "+flags+" -- true").Says(want)
		b.Line(harness.ExitUsage, "submit "+flags+" -- true").Says(want)
	}
	b.Line(0, "submit --id key --preemptible -- true")
	b.Line(harness.ExitFailed, "submit --id key -- true").Says("other flags")
}
