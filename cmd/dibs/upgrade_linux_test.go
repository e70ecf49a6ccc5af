//go:build upgrade

// These tests start on a released dibs, and upgrade to this build under live work. .ci/released runs them.

package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func (b *box) upgrade() {
	b.t.Helper()
	current, err := exec.LookPath("dibs")
	must(b.t, err)
	b.install(current)
}

// upgraded reports whether the coordinator of a box announces all that this build can do.
func (b *box) upgraded(name string) bool {
	b.t.Helper()
	return slices.ContainsFunc(b.members().Members, func(m protocol.Member) bool { return m.Name == name && m.Features == protocol.Supported() })
}

func TestUpgradeOfABoxUnderLiveWork(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]func(*box){"stopped": func(b *box) { b.dibs(0, "stop") }, "killed": (*box).crash} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t, "DIBS_CARDS=6").installing(*released)
			b.dibs(3, "run", "--lane", "past", "--", "sh", "-c", "exit 3")
			run, _ := b.hold("run", "--gpu", "0", "--", "-exit", "5")
			wrapper, orphan := b.hold("orphan", "--gpu", "1")
			b.kill(wrapper.identity, orphan.Parent)
			b.submit("job", "--gpu", "2", "--", "-say", "whole", "-exit", "7")
			b.started("job")
			b.submit("unwanted", "--gpu", "3")
			b.started("unwanted")
			reservation := b.reserve("--for", "1h", "--gpu", "4", "--lane", "hand")
			line, _ := b.harness()
			b.write("gpu.lock", line)
			b.dibs(0, "legacy", "import", "gpu.lock", "--gpu", "5")
			b.enqueue("first", "--gpu", "0")
			b.submit("second", "--gpu", "0")
			b.submit("third", "--gpu", "0", "--after", "second")
			waiter, follower := b.start("wait", "job"), b.start("logs", "-f", "job")

			// The old clients that wait start the new coordinator.
			b.upgrade()
			restart(b)
			equal(t, "that the coordinator is new", b.upgraded("atlas"), true)
			b.enqueue("fourth", "--gpu", "0")
			equal(t, "the queue", b.queue(), "first second third fourth")
			for _, card := range b.status().Cards {
				equal(t, "the state of "+card.ID, card.State, lease.CardHeld)
			}

			b.end("run")
			run.exits(5)
			for _, name := range []string{"first", "second", "third", "fourth"} {
				beside := b.started(name).Beside
				equal(t, "what ran beside "+name, fmt.Sprint(beside), "[harness.started job.started orphan.started unwanted.started]")
				b.end(name)
			}
			b.dibs(0, "cancel", "unwanted")
			b.awaitJob("unwanted", lease.Cancelled)
			b.dibs(0, "extend", reservation, "--for", "1h")
			b.dibs(0, "release", reservation)
			b.end("job", "orphan", "harness")
			waiter.exits(7)
			equal(t, "the log", follower.exits(0).stdout(), "whole\n")
			b.dibs(0, "run", "--lane", "all", "--gpus", "6", "--", "true")
			equal(t, "the history", b.past(), "all first fourth hand job orphan past run second third unwanted")
		})
	}
}

// everydayUse goes through what people and agents do, whichever release the command and the coordinator are of.
func (b *box) everydayUse() {
	b.t.Helper()
	b.dibs(0, "run", "--gpus", "2", "--timeout", "1h", "--", "sh", "-ec", "dibs run --gpus 1 -- dibs report-check --name unit --status pass; dibs check")
	b.start("run", "--", "dibs", "run", "--", "job", b.jobs, "inner")
	b.started("inner")
	b.enqueue("both", "--gpus", "2")
	b.end("inner", "both")
	b.startsAlone("both")

	id := b.reserve("--for", "1h", "--mem", "1G", "--lane", "sweep")
	inside := b.with("DIBS_HOLD=" + id)
	inside.submit("sweep", "--timeout", "1h", "--", "-say", "done")
	b.end("sweep")
	b.dibs(0, "wait", "sweep")
	equal(b.t, "the log", b.dibs(0, "logs", "sweep").stdout(), "done\n")
	b.dibs(0, "extend", id, "--for", "1h")
	b.dibs(0, "release", id)
	for _, command := range []string{"status", "history", "jobs", "show sweep --logs", "cancel sweep", "report", "drain", "resume", "lab members", "legacy import gpu.lock", "legacy forget gpu.lock", "doctor"} {
		b.dibs(0, strings.Fields(command)...)
	}
	agent := b.agent()
	agent.call("status", "")
	equal(b.t, "the answer", agent.call("reserve", "").Answer, "granted")
	agent.call("release", "")
}

func TestUpgradedCommandWorksWithACoordinatorThatWasNotRestarted(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2").installing(*released)
	old := b.coordinator()
	b.upgrade()
	b.everydayUse()
	contains(t, b.dibs(0, "doctor").stdout(), "the coordinator is older than this command", string(protocol.InnerRuns), "dibs stop")
	equal(t, "the coordinator", b.coordinator(), old)

	b.dibs(0, "stop")
	equal(t, "that doctor still warns", strings.Contains(b.dibs(0, "doctor").stdout(), "older"), false)
}

func TestUpgradedCoordinatorServesTheReleasedCommand(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2").serve().installing(*released)
	b.everydayUse()
}

func TestUpgradeOfALabBoxByBox(t *testing.T) {
	base := newBox(t, labTTL, acceptRemote, "DIBS_CARDS=3").ordinary()
	boxes := []*box{base.sibling("atlas").installing(*released).found()}
	for _, name := range []string{"borg", "cray"} {
		boxes = append(boxes, base.sibling(name).installing(*released).join(boxes[0]))
	}
	boxes[0].awaitRoles("atlas:voter borg:voter cray:voter")
	next := func(i int) *box { return boxes[(i+1)%len(boxes)] }

	// On each box, a job from another has card 0 and a run from another has card 1, each with an old waiter behind it.
	var lasting []string
	for i, b := range boxes {
		name, there := next(i).name(), []string{"--box", next(i).name(), "--gpu"}
		b.submit("job-"+name, append(there, "0")...)
		b.started("job-" + name)
		b.hold("run-"+name, append(there, "1")...)
		b.submit("after-job-"+name, append(there, "0")...)
		b.enqueue("after-run-"+name, append(there, "1")...)
		lasting = append(lasting, "job-"+name, "run-"+name)
	}

	// Card 2 of each box takes brief work from every box, whichever releases they have.
	const work = `echo start $0 >>marks-$(dirname $DIBS_GPUS); sleep 0.05; echo end $0 >>marks-$(dirname $DIBS_GPUS)`
	var names []string
	var ends []func()
	load := func() {
		for i, b := range boxes {
			for _, flags := range [][]string{{"submit", "--anywhere"}, {"submit", "--box", next(i).name()}, {"run", "--box", next(i + 1).name()}, {"run"}} {
				name := fmt.Sprint("work", len(names))
				p := b.start(slices.Concat(flags, []string{"--", "sh", "-c", work, name})...)
				end := func() { p.exits(0) }
				if flags[0] == "submit" {
					id := strings.TrimSpace(p.exits(0).stdout())
					end = func() { next(i).dibs(0, "wait", id); next(i).dibs(0, "logs", id) }
				}
				names, ends = append(names, name), append(ends, end)
			}
		}
	}
	for i, b := range boxes {
		load()
		b.upgrade()
		b.dibs(0, "stop")
		b.serve().await("the lab is whole", func() bool { return *b.members().Survives == 1 })
		b.await("it announces its features", func() bool { return boxes[0].upgraded(b.name()) })
		if i+1 < len(boxes) {
			b.await("doctor names the next box", func() bool {
				return strings.Contains(b.dibs(0, "doctor").stdout(), next(i).name()+" runs an older dibs")
			})
		}
		load()
		for _, end := range ends {
			end()
		}
		ends = nil
		for _, name := range lasting {
			b.stillWaits("after-" + name)
		}
	}

	var ran []string
	for _, b := range boxes {
		for marks := range slices.Chunk(strings.Fields(b.read("marks-"+b.name())), 4) {
			equal(t, "the next marks on "+b.name(), strings.Join(marks, " "), fmt.Sprintf("start %[1]s end %[1]s", marks[1]))
			ran = append(ran, marks[1])
		}
	}
	equal(t, "the work that ran", fmt.Sprint(slices.Sorted(slices.Values(ran))), fmt.Sprint(slices.Sorted(slices.Values(names))))
	for _, name := range lasting {
		base.end(name)
		after := base.started("after-" + name)
		equal(t, "the card after "+name, after.Cards, base.started(name).Cards)
		equal(t, "that it started beside "+name, slices.Contains(after.Beside, name+".started"), false)
	}
	boxes[0].awaitJob("job-cray", lease.Succeeded)
}
