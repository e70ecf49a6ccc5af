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

// refusesRelease has the coordinator judge a run afresh, and checks that it is found alive.
func (b *box) refusesRelease(id lease.HoldID) {
	b.t.Helper()
	b.dibs(exitNotNow, "release", string(id)).says("whose processes live", "--force")
}

func TestHoldLastsWhileAnyProcessOfTheJobLives(t *testing.T) {
	t.Parallel()
	for _, killed := range []string{"nothing", "wrapper", "keeper", "wrapper keeper", "keeper wrapper"} {
		for _, child := range []string{"plain", "setsid", "hidden"} {
			t.Run(fmt.Sprintf("kill %s, %s child", killed, child), func(t *testing.T) {
				b := newBox(t)
				wrapper, job := b.hold("first", "--", "-child", child)
				b.started("first-child")
				b.enqueue("next")

				victims := map[string]lease.Process{"wrapper": wrapper.identity, "keeper": job.Parent}
				for _, name := range strings.Fields(killed) {
					if victim, ok := victims[name]; ok {
						b.kill(victim)
					}
				}
				b.refusesRelease(job.Hold)
				b.stillWaits("next")

				b.end("first")
				b.awaitDeath(job.Process)
				b.refusesRelease(job.Hold)
				b.stillWaits("next")
				equal(t, "the verdict", b.card(0).Holders[0].Verdict, lease.Alive)

				b.end("first-child")
				b.startsAlone("next")
			})
		}
	}
}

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

func TestKilledTreeFreesTheCardWithoutALeaseExpiring(t *testing.T) {
	b := newBox(t)
	wrapper, job := b.hold("first")
	b.enqueue("next")
	b.kill(wrapper.identity, job.Parent, job.Process)
	b.startsAlone("next")
	equal(t, "the ending", b.history()[0].How, lease.ProvedDead)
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

func TestWrapperKeepsTheExitCodeAndTheLimitWhenItsKeeperIsKilled(t *testing.T) {
	b := newBox(t)
	wrapper := b.start("run", "--", "sh", "-c", `job "$0" first; exit 7`, b.jobs)
	b.started("first")
	keeper, err := holder.Identify(*b.card(0).Holders[0].PID)
	must(t, err)
	b.kill(keeper)
	b.end("first")
	wrapper.exits(7)

	wrapper, job := b.hold("second", "--timeout", "2s")
	b.kill(job.Parent)
	wrapper.exits(124)
	b.dibs(0, "check")
}

func TestRunReturnsAndNamesItsLeftovers(t *testing.T) {
	b := newBox(t)
	// Captured through pipes, so this returns only once nothing of dibs has them open. The run also starts the coordinator.
	output, err := b.command("dibs", "run", "--", "job", b.jobs, "first", "-child", "setsid", "-leave").CombinedOutput()
	must(t, err)
	contains(t, string(output), fmt.Sprintf("pid %d (job)", b.started("first-child").Process.PID), "stays held", "--kill-leftovers")
	b.dibs(exitNotNow, "check", "--lane", "other")
	b.end("first-child")
	b.awaitState(0, lease.CardFree)
	equal(t, "the exit code in the history", *b.history()[0].ExitCode, 0)
}

func TestKillLeftoversEndsEvenAStubbornOne(t *testing.T) {
	b := newBox(t, "DIBS_KILL_GRACE=1s")
	b.run("first", "--kill-leftovers", "--", "-child", "stubborn", "-leave").exits(0)
	equal(t, "the child", holder.Judge(b.started("first-child").Process).Verdict, lease.Dead)
	equal(t, "what it was sent first", b.read("jobs/first-child.signals"), "terminated\n")
	b.dibs(0, "check", "--lane", "other")
}

func TestListedProgramsAreNoLeftovers(t *testing.T) {
	b := newBox(t, "DIBS_LEFTOVERS_IGNORE=job")
	equal(t, "stderr", b.run("first", "--kill-leftovers", "--", "-child", "setsid", "-leave").exits(0).stderr(), "")
	b.dibs(0, "run", "--no-wait", "--", "true")
	equal(t, "the child", holder.Judge(b.started("first-child").Process).Verdict, lease.Alive)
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

func TestTimeLimitOutlastsAKilledWrapper(t *testing.T) {
	b := newBox(t)
	wrapper, _ := b.hold("first", "--timeout", "2s")
	b.kill(wrapper.identity)
	b.run("next")
	b.startsAlone("next")
	equal(t, "the exit code in the history", *b.history()[0].ExitCode, 124)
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

func TestCoordinatorStartedFromInsideAJobIsNoPartOfIt(t *testing.T) {
	b := newBox(t)
	equal(t, "stderr", b.dibs(0, "run", "--", "sh", "-c", "dibs stop 2>/dev/null; dibs status").stderr(), "")
	equal(t, "the state", b.card(0).State, lease.CardFree)
}

func TestForceFreesTheCardAndKillsNothing(t *testing.T) {
	b := newBox(t)
	wrapper, job := b.hold("first")
	b.enqueue("next")
	b.dibs(0, "release", string(job.Hold[:6]), "--force", "--reason", "it only uses the CPU")
	b.started("next")
	wrapper.says("forced hold", "it only uses the CPU")
	equal(t, "the forced job", holder.Judge(job.Process).Verdict, lease.Alive)

	// It is not found again after a restart, and its end releases nobody else.
	b.dibs(0, "stop")
	equal(t, "the number of holders", len(b.card(0).Holders), 1)
	b.end("first")
	wrapper.exits(0)
	equal(t, "the holder", b.card(0).Holders[0].Lane, "next")
	ended := b.history()[0]
	equal(t, "the ending", fmt.Sprint(ended.How, " ", ended.Verdict, " ", *ended.ForceReason), "forced alive it only uses the CPU")
}

func TestAdoptedProcessHoldsTheCardWithItsChildren(t *testing.T) {
	b := newBox(t)
	server := b.outsider("server", "-child", "hidden")
	b.started("server-child")
	id := b.reserve("--pid", fmt.Sprint(server.Process.PID), "--lane", "serving")
	b.enqueue("next")
	b.await("the child is recorded", func() bool { return strings.Contains(b.read("home/run/journal/"+id), "descendants") })

	b.dibs(0, "stop")
	b.kill(server.Process)
	b.await("the child is seen to have outlived it", func() bool { return strings.Contains(b.card(0).Holders[0].Reason, "outlived") })
	b.stillWaits("next")
	b.end("server-child")
	b.startsAlone("next")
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
