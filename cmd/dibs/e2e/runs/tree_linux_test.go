package runs

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// The keeper is stopped before the child exists, so it never records it. Only the mark on the child is left.
func TestHiddenChildThatTheKeeperNeverSawKeepsTheHold(t *testing.T) {
	b := harness.NewBox(t)
	wrapper := b.Start("run", "--", "sh", "-c", `job "$0" gate; exec job "$0" first -child hidden -leave`, b.Jobs)
	gate := b.Started("gate")
	keeper, err := holder.Identify(*b.Card(0).Holders[0].PID)
	harness.Must(t, err)
	b.Enqueue("next")
	b.Signal(keeper, syscall.SIGSTOP)
	b.End("gate")
	b.AwaitDeath(b.Started("first").Process)
	b.Kill(wrapper.Identity, keeper)

	b.RefusesRelease(gate.Hold)
	b.StillWaits("next")
	b.End("first-child")
	b.StartsAlone("next")
}

func TestStoppedWrapperKeepsItsCard(t *testing.T) {
	b := harness.NewBox(t, harness.ShortTTL)
	wrapper, _ := b.Hold("first")
	b.Enqueue("next")
	b.Signal(wrapper.Identity, syscall.SIGSTOP)
	b.Throughout(harness.ThreeLifetimes, func() {
		b.StillWaits("next")
		harness.Equal(t, "the state", b.Card(0).State, lease.CardHeld)
	})

	// The keeper frees the card without it. Resumed, it must not release what is now the same user's other run.
	b.End("first")
	b.StartsAlone("next")
	b.Signal(wrapper.Identity, syscall.SIGCONT)
	wrapper.Exits(0)
	harness.Equal(t, "the holder", b.Card(0).Holders[0].Lane, "next")
}

func TestKillLeftoversEndsEvenAStubbornOne(t *testing.T) {
	b := harness.NewBox(t, "DIBS_KILL_GRACE=1s")
	b.Run("first", "--kill-leftovers", "--", "-child", "stubborn", "-leave").Exits(0)
	harness.Equal(t, "the child", holder.Judge(b.Started("first-child").Process).Verdict, lease.Dead)
	harness.Equal(t, "what it was sent first", b.Read("jobs/first-child.signals"), "terminated\n")
	b.Dibs(0, "check", "--lane", "other")
}

func TestTimeLimitReachesTheWholeTree(t *testing.T) {
	b := harness.NewBox(t, "DIBS_KILL_GRACE=1s")
	wrapper, _ := b.Hold("first", "--timeout", "2s", "--", "-stubborn", "-child", "hidden")
	child := b.Started("first-child")
	wrapper.Exits(124).Says("time limit")
	harness.Equal(t, "what the command was sent first", b.Read("jobs/first.signals"), "terminated\n")
	harness.Equal(t, "the child", holder.Judge(child.Process).Verdict, lease.Dead)
	b.Dibs(0, "check", "--lane", "other")
}

func TestSignalsThatEndReachTheWholeTree(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT} {
		t.Run(sig.String(), func(t *testing.T) {
			b := harness.NewBox(t)
			wrapper, _ := b.Hold("first", "--", "-child", "hidden")
			child := b.Started("first-child")
			b.Signal(wrapper.Identity, sig)
			wrapper.Exits(128 + int(sig))
			b.AwaitDeath(child.Process)
			b.AwaitState(0, lease.CardFree)
		})
	}
}

func TestKillingTheListedPidEndsTheRun(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, job := b.Hold("first")
	harness.Equal(t, "the pid in the status", *b.Card(0).Holders[0].PID, job.Parent.PID)
	b.Signal(job.Parent, syscall.SIGTERM)
	wrapper.Exits(143)
}

func TestUserSignalReachesTheCommandAlone(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, _ := b.Hold("first", "--", "-stubborn", "-child", "stubborn")
	b.Started("first-child")
	b.Signal(wrapper.Identity, syscall.SIGUSR1)
	b.Await("the command has it", func() bool { return b.Read("jobs/first.signals") == "user defined signal 1\n" })
	b.Signal(wrapper.Identity, syscall.SIGHUP)
	b.Await("the child has a signal", func() bool { return b.Read("jobs/first-child.signals") != "" })
	harness.Equal(t, "what the child got", b.Read("jobs/first-child.signals"), "hangup\n")
}

func TestIgnoredHangUpStaysIgnored(t *testing.T) {
	b := harness.NewBox(t)
	p := b.Spawn(b.Command("sh", "-c", `trap "" HUP; exec dibs run -- sh -c 'kill -HUP 0; echo survived'`))
	harness.Equal(t, "stdout", p.Exits(0).Stdout(), "survived\n")
}

func TestCallersDescriptorsReachTheCommandAndNothingElse(t *testing.T) {
	b := harness.NewBox(t)
	reader, writer, err := os.Pipe()
	harness.Must(t, err)
	defer reader.Close()
	command := b.Command("dibs", "run", "--", "sh", "-c", `echo hello >&4; job "$0" leftover >/dev/null 2>&1 4>&- &`, b.Jobs)
	command.ExtraFiles = []*os.File{nil, writer}
	p := b.Spawn(command)
	harness.Must(t, writer.Close())
	p.Exits(0)

	// The coordinator and the keeper live on, and neither may have the pipe.
	var got strings.Builder
	_, err = reader.WriteTo(&got)
	harness.Must(t, err)
	harness.Equal(t, "what came down the pipe", got.String(), "hello\n")
	harness.Equal(t, "the state", b.Card(0).State, lease.CardHeld)
}

func TestAdoptedLauncherThatBackgroundsItsJobAndExits(t *testing.T) {
	b := harness.NewBox(t)
	// The kernel cuts the job's name at 15 bytes, inside a character.
	b.Write("a模型训练脚本.sh", "#!/bin/sh\njob \"$1\" orphan\n:\n")
	launcher := b.Spawn(b.Command("sh", "-c", `job "$0" gate; ./a模型训练脚本.sh "$0" &`, b.Jobs))
	b.Started("gate")
	b.Reserve("--pid", fmt.Sprint(launcher.Identity.PID))
	// With no coordinator to look, only the mark can tell whose the orphan is.
	b.Dibs(0, "stop")
	b.End("gate")
	launcher.Exits(0)
	b.Started("orphan")

	b.Enqueue("next")
	harness.Contains(t, b.Card(0).Holders[0].Reason, "a模型训练?", "outlived")
	b.End("orphan")
	b.StartsAlone("next")
}

// awaitWitness waits until a wrapper can tell a signal to its group from one to itself.
func awaitWitness(b *harness.Box) {
	b.T.Helper()
	b.Await("the witness is listening", func() bool {
		return slices.ContainsFunc(harness.ProcessesOf(b.Dir), func(p lease.Process) bool {
			args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
			folder, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", p.PID))
			return strings.HasSuffix(string(args), "\x00witness\x00") && folder == "/"
		})
	})
}

func TestSignalToTheGroupReachesEachProcessOnce(t *testing.T) {
	b := harness.NewBox(t)
	wrapper := b.Start("run", "--", "sh", "-c", `setsid job "$0" away -stubborn & exec job "$0" first -stubborn`, b.Jobs)
	b.Started("first")
	b.Started("away")
	awaitWitness(b)
	harness.Must(t, syscall.Kill(-int(wrapper.Identity.PID), syscall.SIGTERM))
	b.Await("the one outside the group has it", func() bool { return b.Read("jobs/away.signals") == "terminated\n" })
	b.Signal(wrapper.Identity, syscall.SIGUSR1)
	b.Await("a later signal has arrived", func() bool { return strings.Contains(b.Read("jobs/first.signals"), "user") })
	harness.Equal(t, "the signals", b.Read("jobs/first.signals"), "terminated\nuser defined signal 1\n")
}
