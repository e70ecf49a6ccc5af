package frontends

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const guard = "DIBS_LANES_GUARD=true"

func inLane(b *harness.Box, lane string) *harness.Box { return b.With("DIBS_LANE=" + lane) }

func printed(p *harness.Process) string { return strings.TrimSpace(p.Stdout()) }

func advisesNoHarm(t *testing.T, text string) {
	t.Helper()
	for _, harm := range []string{"dibs release", "dibs cancel", "--force", "kill "} {
		if strings.Contains(text, harm) {
			t.Errorf("%q is advised in:\n%s", harm, text)
		}
	}
}

func TestNoRefusalSaysHowToEndTheWorkOfAnotherLane(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=3")
	reservation := b.Reserve("--for", "1h", "--lane", "judge")
	_, run := b.Hold("run")
	running := b.Submit("running")
	b.Started("running")
	queued := b.Submit("queued")
	for line, code := range map[string]int{
		"check": harness.ExitNotNow, "run --no-wait -- true": harness.ExitNotNow, "reserve --for 1h --no-wait": harness.ExitNotNow, "status --json": 0,
		"release " + string(run.Hold): harness.ExitNotNow, "release " + running: harness.ExitNotNow, "release " + queued: harness.ExitUsage, "cancel " + reservation: harness.ExitFailed,
	} {
		p := inLane(b, "bench").Line(code, line)
		advisesNoHarm(t, p.Stdout()+p.Stderr())
	}
	inLane(b, "run").Line(harness.ExitNotNow, "release "+string(run.Hold)).Says("dibs cancel", "--force")
}

func TestLaneThatLostWorkIsToldWhoActedOnAnyBoxAndAfterARestart(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	judge, bench := inLane(atlas, "judge"), inLane(borg, "bench")
	hold := judge.Reserve("--for", "1h")
	job := printed(judge.Line(0, "submit --paused -- true"))
	bench.Line(0, "extend --for 1h "+hold)
	bench.Line(0, "release "+hold)
	bench.Line(0, "update --note mine "+job)
	bench.Line(0, "cancel "+job)
	atlas.Line(0, "stop")
	atlas.Serve().AwaitCard("borg/0", lease.CardFree)

	harness.Equal(t, "what another lane hears", atlas.Line(0, "status").Stderr(), "")
	judge.Line(0, "status").Says("lane bench (", ") extended your reservation "+hold, ") released hold "+hold, ") updated your job "+job, ") cancelled your job "+job)
	harness.Equal(t, "what it hears a second time", inLane(borg, "judge").Line(0, "status").Stderr(), "")
	harness.Equal(t, "who released it", atlas.History()[0].EndedBy.Lane, "bench")
	harness.Contains(t, atlas.Line(0, "history").Stdout(), "lane bench (", ") released it")
	shown := atlas.Show(job)
	harness.Equal(t, "who cancelled and who changed it", shown.CancelledBy.Lane+" "+shown.Edits.Log[0].Lane, "bench bench")
	harness.Contains(t, atlas.Line(0, "show "+job).Stdout(), ") cancelled it", "by lane bench (")

	bench.Line(0, "retry "+job)
	judge.Line(0, "jobs").Says(") retried your job " + job)
	harness.Equal(t, "who cancelled the new attempt", atlas.Show(job).CancelledBy, nil)
}

func TestGuardKeepsALaneOffAnothersWorkUnlessAPersonForcesIt(t *testing.T) {
	b := harness.NewBox(t, guard, "DIBS_CARDS=2")
	judge, bench := inLane(b, "judge"), inLane(b, "bench")
	failed := printed(judge.Line(0, "submit -- false"))
	b.AwaitJob(failed, lease.Failed)
	hold := judge.Reserve("--for", "1h")
	array := printed(judge.Line(0, "submit --array 1-3 --lane other -- sleep 600"))
	b.AwaitJob(array+".1", lease.Running)
	for _, line := range []string{
		"release " + hold, "release --lane judge", "extend --for 1h " + hold, "extend --for 1h --lane judge", "cancel " + array, "cancel " + array + ".3",
		"cancel --lane other", "cancel " + array + " --lane other", "update --paused " + array, "retry " + failed, "retry --lane judge",
	} {
		advisesNoHarm(t, bench.Line(harness.ExitNotAllowed, line).Says("you are lane bench", "lanes.guard").Stderr())
	}
	b.Line(harness.ExitNotAllowed, "release "+hold)
	b.Line(harness.ExitNotAllowed, "release "+hold+" --lane bench")
	for _, line := range []string{"cancel --all", "retry --all", "update --all --paused"} {
		bench.Line(0, line).Says("there is nothing to")
	}
	bench.Line(harness.ExitUsage, "cancel --force "+array).Says("--reason")
	bench.Line(harness.ExitUsage, "cancel --reason why "+array).Says("--force")
	harness.Equal(t, "the array", b.Show(array).Counts.String(), "2 queued, 1 running")

	// A lane owns what it has made under another name, and a person with no lane of their own may name one.
	judge.Line(0, "update --note mine "+array)
	b.Line(0, "update --note theirs --lane other "+array)
	b.Line(0, "extend --for 1m --lane judge")
	harness.Equal(t, "what the owner has heard", judge.Line(0, "jobs").Stderr(), "")

	bench.Dibs(0, "cancel", array, "--force", "--reason", "it\x1b hangs")
	harness.Contains(t, b.AwaitJob(array+".1", lease.Cancelled).Reason, "lane bench (", `cancelled it: "it\x1b hangs"`)
	bench.Line(0, "release --force --reason gone "+hold)
	judge.Line(0, "jobs").Says("cancelled your job "+array+`: "it\x1b hangs"`, "forced hold "+hold)
	harness.Contains(t, b.Line(0, "history").Stdout(), "forced by lane bench (")
}

func TestGuardHasNoWayRoundThroughTheTools(t *testing.T) {
	b := harness.NewBox(t, guard)
	first, second := b.Agent(), b.Agent()
	job := first.Call("submit", `"command":["sleep","600"],"id":"train"`).Job
	other := second.Call("submit", `"command":["true"],"id":"train"`).Job
	harness.Equal(t, "that one key names a job for each", job.ID != other.ID && second.Call("wait", `"job":"train","wait":"0s"`).Job.ID == other.ID, true)
	named := fmt.Sprintf(`"job":%q`, job.ID)
	for tool, more := range map[string]string{"cancel": "", "retry": "", "update": `,"timeout":"1s"`} {
		second.Refused(tool, named+more, "NOT_ALLOWED", "belongs to lane "+job.Lane)
		second.Refused(tool, named+more+`,"force":true`, `no argument "force"`)
	}
	first.Call("cancel", named)
	b.AwaitJob(string(job.ID), lease.Cancelled)
}

func TestAgentsWithOnlyAShellGetLanesAndKeysOfTheirOwn(t *testing.T) {
	b := harness.NewBox(t, guard)
	// Each harness sets its marker for its commands, and has none itself.
	const session = `CLAUDECODE=1 sh -c 'dibs submit --json --id train -- sh -c "echo \$DIBS_LANE"; :' >"$0.1"
CLAUDECODE=1 dibs submit --json --id train -- sh -c 'echo $DIBS_LANE' >"$0.2"
CLAUDECODE=1 dibs wait train --json`
	var harnesses []*harness.Process
	for i := range 4 {
		harnesses = append(harnesses, b.Spawn(b.Command("sh", "-c", session+"; :", fmt.Sprint("agent", i))))
	}
	ids := map[lease.HoldID]bool{}
	for i, p := range harnesses {
		job := harness.Decode[protocol.Job](p.Exits(0))
		ids[job.ID] = true
		harness.Equal(t, "the lane", job.Lane, fmt.Sprint("claude-code-", p.Identity.PID))
		harness.Equal(t, "the lane inside the job", printed(b.Line(0, "logs "+string(job.ID))), job.Lane)
		harness.Contains(t, b.Read(fmt.Sprint("agent", i, ".1")), string(job.ID))
		harness.Contains(t, b.Read(fmt.Sprint("agent", i, ".2")), string(job.ID))
	}
	harness.Equal(t, "the number of jobs", len(ids), 4)
	harness.Equal(t, "that a person finds the first by its key", ids[b.Show("train").ID], true)

	laneOf := func(env ...string) string {
		return printed(b.With(env...).Dibs(0, "run", "--", "sh", "-c", "echo $DIBS_LANE"))
	}
	one, again, two := laneOf("CODEX_THREAD_ID=0199-a"), laneOf("CODEX_THREAD_ID=0199-a"), laneOf("CODEX_THREAD_ID=0199-b")
	harness.Equal(t, "that a lane goes by the session", strings.HasPrefix(one, "codex-") && one == again && one != two, true)
	harness.Equal(t, "a lane that is named", laneOf("CODEX_THREAD_ID=0199-a", "DIBS_LANE=judge"), "judge")
	harness.Equal(t, "the lane with no guard", laneOf("CODEX_THREAD_ID=0199-a", "DIBS_LANES_GUARD=false"), "")
}

func TestDoctorSuggestsTheGuard(t *testing.T) {
	b := harness.NewBox(t)
	harness.Contains(t, b.Line(0, "doctor").Stdout(), "lanes.guard is off", "dibs agent install")
	harness.Contains(t, b.With(guard).Line(0, "doctor").Stdout(), "lanes.guard is on")
}

func TestNamingALaneGivesAGuardedAgentNoneOfItsReservations(t *testing.T) {
	b := harness.NewBox(t, guard, "DIBS_CARDS=2")
	first, second := inLane(b, "first"), inLane(b, "second")
	first.Reserve("--for", "1h", "--gpu", "0", "--lane", "judge")
	for _, line := range []string{"check --gpu 0 --lane judge", "run --no-wait --gpu 0 --lane judge -- true", "submit --no-wait --gpu 0 --lane judge -- true"} {
		second.Line(harness.ExitNotNow, line)
		first.Line(0, line)
	}
	b.Await("the job has ended", func() bool { return len(b.Card(0).Holders) == 1 })
	second.Reserve("--for", "1h", "--lane", "judge")
	second.Line(0, "release --lane judge").Says("released atlas/1")
	first.Line(0, "release").Says("released atlas/0")
}

func TestLaterAgentIsToldWhoseJobAKeyNames(t *testing.T) {
	b := harness.NewBox(t, guard)
	earlier, later := b.With("CODEX_THREAD_ID=a"), b.With("CODEX_THREAD_ID=b")
	id := printed(earlier.Line(0, "submit --id train -- true"))
	for _, line := range []string{"wait train", "show train", "logs train"} {
		later.Line(0, line).Says("so this is job " + id + " of lane codex-")
		harness.Equal(t, "what its own lane hears", earlier.Line(0, line).Stderr(), "")
	}
}

func TestRefusedRequestOfAProcessThatLivesOnIsNotQueuedAgainByARestart(t *testing.T) {
	b := harness.NewBox(t)
	b.Reserve("--for", "1h")
	a := b.Agent()
	for range 3 {
		harness.Equal(t, "the answer", a.Call("reserve", `"wait":"0s"`).Answer, "taken")
		harness.Equal(t, "the answer", a.Call("reserve", `"wait":"50ms"`).Answer, "waiting")
		a.Call("release", "")
		b.Line(0, "stop")
		harness.Equal(t, "the queue", b.Queue(), "")
	}
}
