package jobs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// markedTask notes its start and its end in one file for the whole lab.
const markedTask = `echo start $DIBS_TASK $(dirname $DIBS_GPUS) >>marks; sleep 0.15; echo end $DIBS_TASK - >>marks`

// readMarks returns the tasks that started, in the order of their numbers as text, the boxes that they ran on, and the most that ran at once.
func readMarks(b *harness.Box) (tasks, boxes []string, most int) {
	running := 0
	for mark := range slices.Chunk(strings.Fields(b.Read("marks")), 3) {
		if mark[0] == "end" {
			running--
			continue
		}
		running++
		tasks, boxes, most = append(tasks, mark[1]), append(boxes, mark[2]), max(most, running)
	}
	slices.Sort(tasks)
	slices.Sort(boxes)
	return tasks, slices.Compact(boxes), most
}

func TestArrayRunsEachTaskOnceAndWithinItsLimitThroughKillsAndARestore(t *testing.T) {
	atlas, borg := newJobPair(t, "DIBS_CARDS=2")
	array := atlas.SubmitLine(markedTask, "--array", "10-69%3", "--anywhere")
	more := func() {
		before, _, _ := readMarks(atlas)
		atlas.Await("more tasks start", func() bool {
			now, _, _ := readMarks(atlas)
			return len(now) >= min(len(before)+6, 60)
		})
	}
	more()
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	for _, b := range []*harness.Box{borg, atlas} {
		more()
		b.Crash()
		b.Serve()
	}
	more()
	atlas.Dibs(0, "lab", "restore", "lab.dibs")
	borg.Dibs(0, "wait", array)

	var want []string
	for number := 10; number < 70; number++ {
		want = append(want, fmt.Sprint(number))
	}
	tasks, boxes, most := readMarks(atlas)
	harness.Equal(t, "the tasks that ran", fmt.Sprint(tasks), fmt.Sprint(want))
	harness.Equal(t, "the boxes, and the most tasks at once", fmt.Sprint(boxes, most), "[atlas borg] 3")
	harness.Equal(t, "the counts", borg.Show(array).Counts.String(), "60 succeeded")
	harness.Equal(t, "the rows", strings.Count(borg.Dibs(0, "jobs", array, "--csv").Stdout(), "succeeded"), 60)
}

func TestHugeArrayIsOneRowAndStarvesNobody(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	array := b.SubmitLine("true", "--array", "1-1000000", "--lane", "sweep")
	b.Submit("other")
	harness.Equal(t, "the queue", b.Queue(), "sweep other")
	harness.Equal(t, "the counts", b.Status().Queue[0].Counts.String(), "1000000 queued")
	b.End("first")
	b.Started("other")
	b.Dibs(0, "cancel", array)
	counts := b.AwaitJob(array, lease.Cancelled).Counts
	harness.Equal(t, "that only a few tasks went first, of "+counts.String(), counts.Succeeded < 10 && counts.Total() == 1000000, true)
}

func TestJobThatWaitsForOthersKeepsNoCardAndADriverUsesThemAll(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_RESOURCES_CPUS=1")
	driver := b.SubmitLine(`for n in one two; do dibs run -- job `+b.Jobs+` $n & done; wait`, "--gpus", "0")
	b.Submit("step", "--gpus", "0")
	b.Submit("last", "--gpus", "2", "--priority", "-1", "--after", driver+",step")
	harness.Equal(t, "that the inner runs have a card each", b.Started("one").Cards != b.Started("two").Cards, true)
	b.StillWaits("step")
	b.End("one", "two")
	harness.Equal(t, "the step's cards", b.Started("step").Cards, "")
	b.Dibs(0, "run", "--gpus", "2", "--no-wait", "--", "true")
	b.End("step", "last")
	b.Dibs(0, "wait", "last")
}

func TestRetriesCoverAFailureAndARebootButNoCancel(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Submit("unwanted", "--retries", "3")
	b.Started("unwanted")
	b.Dibs(0, "cancel", "unwanted")
	id := b.With("TOKEN=hunter2").SubmitLine(`echo $DIBS_ATTEMPT $TOKEN | tr h H; case $DIBS_ATTEMPT in 1) exit 3;; 2) job `+b.Jobs+` second;; esac`, "--retries", "2")
	after := b.SubmitLine("true", "--after", id)
	b.Started("second")
	b.Dibs(0, "stop")
	harness.Must(t, errors.Join(harness.EndProcesses(b.Dir), os.RemoveAll(b.Home+"/run")))

	b.Dibs(0, "wait", id, after)
	harness.Equal(t, "the attempt", b.Show(id).Attempt, 3)
	for _, attempt := range []string{"1", "2", "3"} {
		harness.Equal(t, "the log", b.Dibs(0, "logs", id, "--attempt", attempt).Stdout(), attempt+" Hunter2\n")
	}
	harness.Equal(t, "the attempt of the cancelled job", b.AwaitJob("unwanted", lease.Cancelled).Attempt, 1)
	b.Await("the secret is deleted", func() bool { return len(secretFiles(b)) == 0 })
}

func TestTaskThatPausesBeforeARetryLendsItsPlace(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	array := b.SubmitLine(`test $DIBS_TASK$DIBS_ATTEMPT != 11 && job `+b.Jobs+` task$DIBS_TASK`, "--array", "1-3%1", "--retries", "1")
	b.Started("task2")
	b.Throughout(3*time.Second, func() { b.NotStarted("task1") })
	b.End("task1", "task2", "task3")
	b.Dibs(0, "wait", array)
	harness.Equal(t, "the order", b.Order(), "task2 task1 task3")
}

func TestTasksAreNamedByRanges(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	array := b.SubmitLine("true", "--array", "0-9")
	b.Dibs(harness.ExitUsage, "cancel", array+".5-3").Says("no list of tasks")
	b.Dibs(harness.ExitUsage, "cancel", array+".0-999999").Says("limit")
	b.Dibs(harness.ExitUsage, "submit", "--array", "001-003", "--", "true").Says("zeros", "seq -w")
	b.Submit("exp.1-2")
	b.Dibs(0, "cancel", "exp.1-2")
	b.Dibs(0, "cancel", array+".0-3,6")
	b.End("first")
	b.Dibs(0, "wait", array+".4,5,7-9")
	harness.Equal(t, "the counts", b.AwaitJob(array, lease.Failed).Counts.String(), "5 succeeded, 5 cancelled")
}

func TestRetryFromAnotherBoxHasTheFirstEnvironment(t *testing.T) {
	atlas, borg := newJobPair(t)
	id := atlas.With("TOKEN=hunter2").SubmitLine("echo $TOKEN; test -e mended", "--box", "borg")
	after := atlas.SubmitLine("true", "--after", id)
	atlas.AwaitJob(after, lease.Cancelled)
	atlas.Write("mended", "")
	atlas.With("TOKEN=other").Dibs(0, "retry", id)
	atlas.Dibs(0, "wait", id, after)
	harness.Equal(t, "the log", borg.Dibs(0, "logs", id).Stdout(), "hunter2\n")
}

func TestCancelOfManyStartsNoneOfThem(t *testing.T) {
	atlas, borg := newJobPair(t)
	for i := range 16 {
		atlas.Submit(fmt.Sprint("job", i), "--lane", "sweep", "--box", []string{"atlas", "borg"}[i%2])
	}
	atlas.Submit("spared")
	atlas.Started("job0")
	atlas.Started("job1")
	borg.Dibs(0, "cancel", "--lane", "sweep")
	atlas.Dibs(harness.ExitFailed, "wait", "--lane", "sweep")
	atlas.Started("spared")
	harness.Equal(t, "the jobs that ran", len(strings.Fields(atlas.Order())), 3)
}

func TestUpdateKeepsAJobsTurnAndItsRecord(t *testing.T) {
	atlas, borg := newJobPair(t)
	atlas.Hold("first")
	atlas.Submit("second")
	atlas.Submit("third")
	atlas.Submit("moved")
	before := atlas.Show("second")
	borg.Dibs(0, "update", "second", "--note", "changed", "--timeout", "1h")
	atlas.Crash()
	harness.Equal(t, "the queue", atlas.Serve().Queue(), "second third moved")
	after := atlas.Show("second")
	harness.Equal(t, "the job", fmt.Sprintln(after.Note, after.Timeout, after.Fingerprint == before.Fingerprint, after.Edits != nil), "changed 1h0m0s true true\n")
	harness.Equal(t, "the id of the same submit", atlas.Submit("second"), string(before.ID))

	atlas.Dibs(0, "update", "moved", "--anywhere")
	harness.Equal(t, "the card", atlas.Started("moved").Cards, "borg/0")
	atlas.Dibs(0, "update", "second", "--paused")
	atlas.End("first")
	atlas.Started("third")
	atlas.Dibs(0, "update", "second", "--paused=false")
	atlas.Dibs(0, "update", "third", "--timeout", "1ms")
	atlas.AwaitJob("third", lease.TimedOut)
	atlas.Started("second")
}

func TestRunningJobsTimeLimitCanBeLengthened(t *testing.T) {
	b := harness.NewBox(t)
	b.Submit("long", "--timeout", "3s")
	process, began := b.Started("long").Process, time.Now()
	b.Dibs(0, "update", "long", "--timeout", "1h")
	b.Throughout(time.Until(began.Add(4500*time.Millisecond)), func() {
		harness.Equal(t, "its process", holder.Judge(process).Verdict, lease.Alive)
	})
	b.End("long")
	b.Dibs(0, "wait", "long")
}

func TestSubmitThatWaitsBesideAnIdleBoxMentionsAnywhere(t *testing.T) {
	atlas, _ := newJobPair(t)
	atlas.AwaitCard("borg/0", lease.CardFree)
	atlas.Hold("first")
	atlas.Dibs(0, "submit", "--", "true").Says("--anywhere")
}

func TestArrayThatIsChangedAndResumedAtOnceStartsOnTheNewTerms(t *testing.T) {
	atlas, borg := newJobPair(t)
	atlas.Hold("first")
	borg.Hold("second")
	array := atlas.SubmitLine("job "+atlas.Jobs+" task{task}", "--array", "1-5", "--anywhere")
	atlas.Dibs(0, "update", array, "--paused")
	atlas.End("first", "second")
	atlas.AwaitCard("atlas/0", lease.CardFree)
	atlas.Dibs(0, "update", array, "--box", "borg", "--paused=false")
	harness.Equal(t, "the card", atlas.Started("task1").Cards, "borg/0")
	harness.Equal(t, "the box", *atlas.Show(array).Box, "borg")

	atlas.Dibs(0, "cancel", array, array+".1", "--state", "queued")
	atlas.End("task1")
	harness.Equal(t, "the counts", atlas.AwaitJob(array, lease.Cancelled).Counts.String(), "1 succeeded, 4 cancelled")
}

func TestRevivedJobNamesWhatItWaitsForByItsID(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	id := b.Submit("second")
	b.Submit("third", "--after", id)
	b.Dibs(0, "cancel", id)
	b.AwaitJob("third", lease.Cancelled)
	b.Dibs(0, "retry", id)
	b.Await("the reason has the id", func() bool { return strings.Contains(b.Show("third").Reason, id) })
	harness.Contains(t, b.Status().Queue[1].Reason, id)
}
