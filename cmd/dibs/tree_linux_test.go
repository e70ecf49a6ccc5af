package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// The keeper is stopped before the child exists, so it never records it. Only the mark on the child is left.
func TestHiddenChildThatTheKeeperNeverSawKeepsTheHold(t *testing.T) {
	b := newBox(t)
	wrapper := b.start("run", "--", "sh", "-c", `job "$0" gate; exec job "$0" first -child hidden -leave`, b.jobs)
	gate := b.started("gate")
	keeper, err := holder.Identify(*b.card(0).Holders[0].PID)
	must(t, err)
	b.enqueue("next")
	b.signal(keeper, syscall.SIGSTOP)
	b.end("gate")
	b.awaitDeath(b.started("first").Process)
	b.kill(wrapper.identity, keeper)

	b.refusesRelease(gate.Hold)
	b.stillWaits("next")
	b.end("first-child")
	b.startsAlone("next")
}

func TestStoppedWrapperKeepsItsCard(t *testing.T) {
	b := newBox(t, shortTTL)
	wrapper, _ := b.hold("first")
	b.enqueue("next")
	b.signal(wrapper.identity, syscall.SIGSTOP)
	b.throughout(threeLifetimes, func() {
		b.stillWaits("next")
		equal(t, "the state", b.card(0).State, lease.CardHeld)
	})

	// The keeper frees the card without it. Resumed, it must not release what is now the same user's other run.
	b.end("first")
	b.startsAlone("next")
	b.signal(wrapper.identity, syscall.SIGCONT)
	wrapper.exits(0)
	equal(t, "the holder", b.card(0).Holders[0].Lane, "next")
}

func TestKillLeftoversEndsEvenAStubbornOne(t *testing.T) {
	b := newBox(t, "DIBS_KILL_GRACE=1s")
	b.run("first", "--kill-leftovers", "--", "-child", "stubborn", "-leave").exits(0)
	equal(t, "the child", holder.Judge(b.started("first-child").Process).Verdict, lease.Dead)
	equal(t, "what it was sent first", b.read("jobs/first-child.signals"), "terminated\n")
	b.dibs(0, "check", "--lane", "other")
}

func TestTimeLimitReachesTheWholeTree(t *testing.T) {
	b := newBox(t, "DIBS_KILL_GRACE=1s")
	wrapper, _ := b.hold("first", "--timeout", "2s", "--", "-stubborn", "-child", "hidden")
	child := b.started("first-child")
	wrapper.exits(124).says("time limit")
	equal(t, "what the command was sent first", b.read("jobs/first.signals"), "terminated\n")
	equal(t, "the child", holder.Judge(child.Process).Verdict, lease.Dead)
	b.dibs(0, "check", "--lane", "other")
}

func TestSignalsThatEndReachTheWholeTree(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT} {
		t.Run(sig.String(), func(t *testing.T) {
			b := newBox(t)
			wrapper, _ := b.hold("first", "--", "-child", "hidden")
			child := b.started("first-child")
			b.signal(wrapper.identity, sig)
			wrapper.exits(128 + int(sig))
			b.awaitDeath(child.Process)
			b.awaitState(0, lease.CardFree)
		})
	}
}

func TestKillingTheListedPidEndsTheRun(t *testing.T) {
	b := newBox(t)
	wrapper, job := b.hold("first")
	equal(t, "the pid in the status", *b.card(0).Holders[0].PID, job.Parent.PID)
	b.signal(job.Parent, syscall.SIGTERM)
	wrapper.exits(143)
}

func TestUserSignalReachesTheCommandAlone(t *testing.T) {
	b := newBox(t)
	wrapper, _ := b.hold("first", "--", "-stubborn", "-child", "stubborn")
	b.started("first-child")
	b.signal(wrapper.identity, syscall.SIGUSR1)
	b.await("the command has it", func() bool { return b.read("jobs/first.signals") == "user defined signal 1\n" })
	b.signal(wrapper.identity, syscall.SIGHUP)
	b.await("the child has a signal", func() bool { return b.read("jobs/first-child.signals") != "" })
	equal(t, "what the child got", b.read("jobs/first-child.signals"), "hangup\n")
}

func TestIgnoredHangUpStaysIgnored(t *testing.T) {
	b := newBox(t)
	p := b.spawn(b.command("sh", "-c", `trap "" HUP; exec dibs run -- sh -c 'kill -HUP 0; echo survived'`))
	equal(t, "stdout", p.exits(0).stdout(), "survived\n")
}

func TestCallersDescriptorsReachTheCommandAndNothingElse(t *testing.T) {
	b := newBox(t)
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	command := b.command("dibs", "run", "--", "sh", "-c", `echo hello >&4; job "$0" leftover >/dev/null 2>&1 4>&- &`, b.jobs)
	command.ExtraFiles = []*os.File{nil, writer}
	p := b.spawn(command)
	must(t, writer.Close())
	p.exits(0)

	// The coordinator and the keeper live on, and neither may have the pipe.
	var got strings.Builder
	_, err = reader.WriteTo(&got)
	must(t, err)
	equal(t, "what came down the pipe", got.String(), "hello\n")
	equal(t, "the state", b.card(0).State, lease.CardHeld)
}

func TestAdoptedLauncherThatBackgroundsItsJobAndExits(t *testing.T) {
	b := newBox(t)
	// The kernel cuts the job's name at 15 bytes, inside a character.
	b.write("a模型训练脚本.sh", "#!/bin/sh\njob \"$1\" orphan\n:\n")
	launcher := b.spawn(b.command("sh", "-c", `job "$0" gate; ./a模型训练脚本.sh "$0" &`, b.jobs))
	b.started("gate")
	b.reserve("--pid", fmt.Sprint(launcher.identity.PID))
	// With no coordinator to look, only the mark can tell whose the orphan is.
	b.dibs(0, "stop")
	b.end("gate")
	launcher.exits(0)
	b.started("orphan")

	b.enqueue("next")
	contains(t, b.card(0).Holders[0].Reason, "a模型训练?", "outlived")
	b.end("orphan")
	b.startsAlone("next")
}

// awaitWitness waits until a wrapper can tell a signal to its group from one to itself.
func (b *box) awaitWitness() {
	b.t.Helper()
	b.await("the witness is listening", func() bool {
		return slices.ContainsFunc(processesOf(b.dir), func(p lease.Process) bool {
			args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
			folder, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", p.PID))
			return strings.HasSuffix(string(args), "\x00witness\x00") && folder == "/"
		})
	})
}

func TestSignalToTheGroupReachesEachProcessOnce(t *testing.T) {
	b := newBox(t)
	wrapper := b.start("run", "--", "sh", "-c", `setsid job "$0" away -stubborn & exec job "$0" first -stubborn`, b.jobs)
	b.started("first")
	b.started("away")
	b.awaitWitness()
	must(t, syscall.Kill(-int(wrapper.identity.PID), syscall.SIGTERM))
	b.await("the one outside the group has it", func() bool { return b.read("jobs/away.signals") == "terminated\n" })
	b.signal(wrapper.identity, syscall.SIGUSR1)
	b.await("a later signal has arrived", func() bool { return strings.Contains(b.read("jobs/first.signals"), "user") })
	equal(t, "the signals", b.read("jobs/first.signals"), "terminated\nuser defined signal 1\n")
}
