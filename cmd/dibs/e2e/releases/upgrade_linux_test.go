//go:build upgrade

// These tests start on a released dibs, and upgrade to this build under live work. .ci/released runs them.

package releases

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func upgrade(b *harness.Box) {
	b.T.Helper()
	current, err := exec.LookPath("dibs")
	harness.Must(b.T, err)
	install(b, current)
}

// upgraded reports whether the coordinator of a box announces all that this build can do.
func upgraded(b *harness.Box, name string) bool {
	b.T.Helper()
	return slices.ContainsFunc(b.Members().Members, func(m protocol.Member) bool { return m.Name == name && m.Features == protocol.Supported() })
}

func TestUpgradeOfABoxUnderLiveWork(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]func(*harness.Box){"stopped": func(b *harness.Box) { b.Dibs(0, "stop") }, "killed": (*harness.Box).Crash} {
		t.Run(name, func(t *testing.T) {
			b := installing(harness.NewBox(t, "DIBS_CARDS=6"), *released)
			b.Dibs(3, "run", "--lane", "past", "--", "sh", "-c", "exit 3")
			run, _ := b.Hold("run", "--gpu", "0", "--", "-exit", "5")
			wrapper, orphan := b.Hold("orphan", "--gpu", "1")
			b.Kill(wrapper.Identity, orphan.Parent)
			b.Submit("job", "--gpu", "2", "--", "-say", "whole", "-exit", "7")
			b.Started("job")
			b.Submit("unwanted", "--gpu", "3")
			b.Started("unwanted")
			reservation := b.Reserve("--for", "1h", "--gpu", "4", "--lane", "hand")
			line, _ := b.LegacyLane()
			b.Write("gpu.lock", line)
			b.Dibs(0, "legacy", "import", "gpu.lock", "--gpu", "5")
			b.Enqueue("first", "--gpu", "0")
			b.Submit("second", "--gpu", "0")
			b.Submit("third", "--gpu", "0", "--after", "second")
			waiter, follower := b.Start("wait", "job"), b.Start("logs", "-f", "job")

			// The old clients that wait start the new coordinator.
			upgrade(b)
			restart(b)
			harness.Equal(t, "that the coordinator is new", upgraded(b, "atlas"), true)
			b.Enqueue("fourth", "--gpu", "0")
			harness.Equal(t, "the queue", b.Queue(), "first second third fourth")
			for _, card := range b.Status().Cards {
				harness.Equal(t, "the state of "+card.ID, card.State, lease.CardHeld)
			}

			b.End("run")
			run.Exits(5)
			for _, name := range []string{"first", "second", "third", "fourth"} {
				beside := b.Started(name).Beside
				harness.Equal(t, "what ran beside "+name, fmt.Sprint(beside), "[harness.started job.started orphan.started unwanted.started]")
				b.End(name)
			}
			b.Dibs(0, "cancel", "unwanted")
			b.AwaitJob("unwanted", lease.Cancelled)
			b.Dibs(0, "extend", reservation, "--for", "1h")
			b.Dibs(0, "release", reservation)
			b.End("job", "orphan", "harness")
			waiter.Exits(7)
			harness.Equal(t, "the log", follower.Exits(0).Stdout(), "whole\n")
			b.Dibs(0, "run", "--lane", "all", "--gpus", "6", "--", "true")
			harness.Equal(t, "the history", b.Past(), "all first fourth hand job orphan past run second third unwanted")
		})
	}
}

// everydayUse goes through what people and agents do, whichever release the command and the coordinator are of.
func everydayUse(b *harness.Box) {
	b.T.Helper()
	b.Dibs(0, "run", "--gpus", "2", "--timeout", "1h", "--", "sh", "-ec", "dibs run --gpus 1 -- dibs report-check --name unit --status pass; dibs check")
	b.Start("run", "--", "dibs", "run", "--", "job", b.Jobs, "inner")
	b.Started("inner")
	b.Enqueue("both", "--gpus", "2")
	b.End("inner", "both")
	b.StartsAlone("both")

	id := b.Reserve("--for", "1h", "--mem", "1G", "--lane", "sweep")
	inside := b.With("DIBS_HOLD=" + id)
	inside.Submit("sweep", "--timeout", "1h", "--", "-say", "done")
	b.End("sweep")
	b.Dibs(0, "wait", "sweep")
	harness.Equal(b.T, "the log", b.Dibs(0, "logs", "sweep").Stdout(), "done\n")
	b.Dibs(0, "extend", id, "--for", "1h")
	b.Dibs(0, "release", id)
	for _, command := range []string{"status", "history", "jobs", "show sweep --logs", "cancel sweep", "report", "drain", "resume", "lab members", "legacy import gpu.lock", "legacy forget gpu.lock", "doctor"} {
		b.Dibs(0, strings.Fields(command)...)
	}
	agent := b.Agent()
	agent.Call("status", "")
	harness.Equal(b.T, "the answer", agent.Call("reserve", "").Answer, "granted")
	agent.Call("release", "")
}

func TestUpgradedCommandWorksWithACoordinatorThatWasNotRestarted(t *testing.T) {
	b := installing(harness.NewBox(t, "DIBS_CARDS=2"), *released)
	old := b.Coordinator()
	upgrade(b)
	everydayUse(b)
	harness.Contains(t, b.Dibs(0, "doctor").Stdout(), "the coordinator is older than this command", string(protocol.InnerRuns), "dibs stop")
	for _, line := range []string{
		"submit --array 1-3 -- true", "submit --retries 1 -- true", "submit --paused -- true", "submit --after-fail sweep -- true", "submit --gpus 0 -- true",
		"run --gpus 0 -- true", "retry sweep", "update sweep --note x", "cancel --all", "jobs --grep x",
	} {
		b.Dibs(harness.ExitProtocol, strings.Fields(line)...).Says("dibs stop")
	}
	harness.Equal(t, "the coordinator", b.Coordinator(), old)

	b.Dibs(0, "stop")
	harness.Equal(t, "that doctor still warns", strings.Contains(b.Dibs(0, "doctor").Stdout(), "older"), false)
}

func TestUpgradedCoordinatorServesTheReleasedCommand(t *testing.T) {
	b := installing(harness.NewBox(t, "DIBS_CARDS=2").Serve(), *released)
	everydayUse(b)
}

func TestUpgradeOfALabBoxByBox(t *testing.T) {
	base := harness.NewBox(t, harness.LabTTL, harness.AcceptRemote, "DIBS_CARDS=3").Ordinary()
	boxes := []*harness.Box{installing(base.Sibling("atlas"), *released).Found()}
	for _, name := range []string{"borg", "cray"} {
		boxes = append(boxes, installing(base.Sibling(name), *released).Join(boxes[0]))
	}
	boxes[0].AwaitRoles("atlas:voter borg:voter cray:voter")
	next := func(i int) *harness.Box { return boxes[(i+1)%len(boxes)] }

	// On each box, a job from another has card 0 and a run from another has card 1, each with an old waiter behind it.
	var lasting []string
	for i, b := range boxes {
		name, there := next(i).Name(), []string{"--box", next(i).Name(), "--gpu"}
		b.Submit("job-"+name, append(there, "0")...)
		b.Started("job-" + name)
		b.Hold("run-"+name, append(there, "1")...)
		b.Submit("after-job-"+name, append(there, "0")...)
		b.Enqueue("after-run-"+name, append(there, "1")...)
		lasting = append(lasting, "job-"+name, "run-"+name)
	}

	// Card 2 of each box takes brief work from every box, whichever releases they have.
	const work = `echo start $0 >>marks-$(dirname $DIBS_GPUS); sleep 0.05; echo end $0 >>marks-$(dirname $DIBS_GPUS)`
	var names []string
	var ends []func()
	load := func() {
		for i, b := range boxes {
			for _, flags := range [][]string{{"submit", "--anywhere"}, {"submit", "--box", next(i).Name()}, {"run", "--box", next(i + 1).Name()}, {"run"}} {
				name := fmt.Sprint("work", len(names))
				p := b.Start(slices.Concat(flags, []string{"--", "sh", "-c", work, name})...)
				end := func() { p.Exits(0) }
				if flags[0] == "submit" {
					id := strings.TrimSpace(p.Exits(0).Stdout())
					end = func() { next(i).Dibs(0, "wait", id); next(i).Dibs(0, "logs", id) }
				} else {
					// One that finds no coordinator at its start gives up.
					b.Await("the run waits, or has started", func() bool {
						return p.Stderr() != "" || strings.Contains(b.Read("marks-atlas")+b.Read("marks-borg")+b.Read("marks-cray"), name+"\n")
					})
				}
				names, ends = append(names, name), append(ends, end)
			}
		}
	}
	for i, b := range boxes {
		load()
		upgrade(b)
		b.Dibs(0, "stop")
		b.Serve().Await("the lab is whole", func() bool { return *b.Members().Survives == 1 })
		b.Await("it announces its features", func() bool { return upgraded(boxes[0], b.Name()) })
		if i+1 < len(boxes) {
			b.Await("doctor names the next box", func() bool {
				return strings.Contains(b.Dibs(0, "doctor").Stdout(), next(i).Name()+" runs an older dibs")
			})
		}
		load()
		for _, end := range ends {
			end()
		}
		ends = nil
		for _, name := range lasting {
			b.StillWaits("after-" + name)
		}
	}

	var ran []string
	for _, b := range boxes {
		for marks := range slices.Chunk(strings.Fields(b.Read("marks-"+b.Name())), 4) {
			harness.Equal(t, "the next marks on "+b.Name(), strings.Join(marks, " "), fmt.Sprintf("start %[1]s end %[1]s", marks[1]))
			ran = append(ran, marks[1])
		}
	}
	harness.Equal(t, "the work that ran", fmt.Sprint(slices.Sorted(slices.Values(ran))), fmt.Sprint(slices.Sorted(slices.Values(names))))
	for _, name := range lasting {
		base.End(name)
		after := base.Started("after-" + name)
		harness.Equal(t, "the card after "+name, after.Cards, base.Started(name).Cards)
		harness.Equal(t, "that it started beside "+name, slices.Contains(after.Beside, name+".started"), false)
	}
	boxes[0].AwaitJob("job-cray", lease.Succeeded)
}

func TestUpgradeOfABoxThatAnArrayHasLeftOut(t *testing.T) {
	base := harness.NewBox(t, harness.LabTTL, harness.AcceptRemote).Ordinary()
	atlas := base.Sibling("atlas").Found()
	borg := installing(base.Sibling("borg"), *released).Join(atlas)
	atlas.AwaitCard("borg/0", lease.CardFree)
	atlas.Dibs(harness.ExitProtocol, "submit", "--box", "borg", "--retries", "1", "--", "true")
	array := atlas.SubmitLine("echo {task} >>ran; job "+atlas.Jobs+" task{task}", "--array", "1-4", "--anywhere")
	harness.Equal(t, "the card", atlas.Started("task1").Cards, "atlas/0")

	// The old box goes on with its own work, and takes no task.
	borg.Dibs(0, "run", "--no-wait", "--", "true")
	borg.Dibs(0, "wait", borg.SubmitLine("true", "--anywhere"))
	borg.Dibs(0, "jobs")
	after := borg.SubmitLine("true", "--after", array)
	atlas.NotStarted("task2")

	upgrade(borg)
	borg.Dibs(0, "stop")
	borg.Serve().End("task1", "task2", "task3", "task4")
	borg.Dibs(0, "wait", array, after)
	harness.Equal(t, "the tasks that ran", fmt.Sprint(slices.Sorted(strings.FieldsSeq(atlas.Read("ran")))), "[1 2 3 4]")
}
