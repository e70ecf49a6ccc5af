package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// nvidiaSMI answers from the files beside it, and notes each call.
const nvidiaSMI = `#!/bin/sh
cd "${0%/*}"
echo "$*" >>calls
case $* in *-lms*)
	echo $$ >>loops
	while [ -e loop ]; do case $1 in --query-gpu=*) cat gpus ;; *) cat apps ;; esac; sleep 0.25; done
	exit 2
esac
[ -e hang ] && exec sleep 600
while [ -e slow ]; do sleep 0.01; done
[ -e error ] && { cat error; exit 18; }
case $1 in
--query-gpu=*) cat gpus ;;
--query-compute-apps=*) cat apps ;;
esac
kind=${1%%=*}
while [ -e "stall$kind" ]; do : >stalled; sleep 0.01; done
[ ! -e "delay$kind" ] || sleep "$(cat "delay$kind")"
`

const twoCards = "0, GPU-aaaa, 24564, 3, P8, [N/A], NVIDIA GeForce RTX 4090\n1, GPU-bbbb, 24564, 3, P8, [N/A], NVIDIA GeForce RTX 4090\n"

// newProbedBox makes a box whose PATH has a stand-in for nvidia-smi, and no real vendor's tool.
func newProbedBox(t *testing.T, env ...string) *box {
	t.Helper()
	b := newBox(t, env...)
	b.write("tools/nvidia-smi", nvidiaSMI)
	b.write("tools/gpus", twoCards)
	b.write("tools/apps", "")
	for _, program := range []string{"dibs", "job", "cat", "sleep", "true"} {
		path, err := exec.LookPath(program)
		must(t, err)
		must(t, os.Symlink(path, b.path("tools/"+program)))
	}
	return b.with("DIBS_CARDS=", "PATH="+b.path("tools"))
}

func (b *box) computes(uuid string, p lease.Process) {
	b.write("tools/apps", fmt.Sprintf("%s, %d, 9000, /usr/bin/python3\n", uuid, p.PID))
}

func (b *box) probes() int { return strings.Count(b.read("tools/calls"), "--query-gpu") }

func TestUnmanagedUseBlocksACardAndTheRefusalSaysHowToClearIt(t *testing.T) {
	b := newProbedBox(t)
	server := b.outsider("server")
	b.computes("GPU-aaaa", server.Process)
	b.dibs(exitNotNow, "run", "--gpu", "0", "--no-wait", "--", "true").says(
		fmt.Sprintf("atlas/0 is busy: pid %d (python3, user ", server.Process.PID), "running for", "9000 MiB",
		"wait for it, or ask", fmt.Sprint("dibs reserve --pid ", server.Process.PID), "--despite-busy")
	b.dibs(exitNotNow, "check", "--gpu", "GPU-aaaa")
	_, job := b.hold("elsewhere")
	equal(t, "the card", job.Cards, "atlas/1")

	b.dibs(0, "run", "--despite-busy", "--no-wait", "--", "true")
	equal(t, "the history's flag", b.history()[0].DespiteBusy, true)
	contains(t, b.read("home/logs/coordinator.log"), "granted despite busy")
	b.dibs(exitNotNow, "run", "--gpu", "1", "--despite-busy", "--no-wait", "--", "true")

	b.enqueue("next")
	b.write("tools/apps", "")
	equal(t, "the card", b.started("next").Cards, "atlas/0")
}

func TestConfigClearsABusyCardAsTheRefusalSays(t *testing.T) {
	b := newProbedBox(t)
	b.write("tools/apps", fmt.Sprintf("GPU-aaaa, %d, 400, /opt/transcoder\n", b.outsider("service").Process.PID))
	b.write("tools/gpus", strings.Replace(twoCards, "GPU-bbbb, 24564, 3", "GPU-bbbb, 24564, 3300", 1))
	b.dibs(exitNotNow, "check", "--gpu", "0").says("transcoder")
	b.dibs(exitNotNow, "check", "--gpu", "1").says("3300 MiB in use, owner unknown", `gpu.idle_memory: ["1=4096M"]`)

	b.write("home/config.yaml", "gpu.exempt: [\"transcoder\"]\ngpu.idle_memory: [\"1=4096M\"]\n")
	contains(t, b.dibs(0, "doctor").stdout(), "started without gpu.exempt=transcoder", "dibs stop")
	b.dibs(0, "stop")
	b.dibs(0, "run", "--gpus", "2", "--no-wait", "--", "true")
}

func TestNoRemedyEndsOrHidesSomebodysWork(t *testing.T) {
	b := newProbedBox(t)
	pid := b.outsider("colleague").Process.PID
	harm := regexp.MustCompile(`kill|gpu.exempt|gpu.idle_memory|--force`)
	b.write("tools/gpus", strings.Replace(twoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 9000", 1))
	for process, advice := range map[string]string{
		fmt.Sprint(pid, ", 9000, python"):             "wait for it",
		fmt.Sprint(pid, ", 400, /env/bin/python3.12"): "wait for it",
		fmt.Sprint(pid, ", 9000, ./train"):            "wait for it",
		fmt.Sprint(pid, ", 400, gmx"):                 "wait for it",
		"4194999, [N/A], [Not Found]":                 "ask the box's other users",
		"4194999, 9000, /usr/local/bin/ollama":        "runtime.ollama",
		"4194999, 9000, /usr/lib/ollama/llama-server": "runtime.ollama",
		"": "work in a container",
	} {
		if process != "" {
			process = "GPU-aaaa, " + process
		}
		b.write("tools/apps", process)
		said := b.dibs(exitNotNow, "check", "--gpu", "0").says(advice).stderr()
		equal(t, "the harmful advice in "+said, harm.FindString(said), "")
	}
}

func TestRequestForAllOfACardsMemoryGetsItWhole(t *testing.T) {
	b := newProbedBox(t)
	b.write("tools/gpus", "0, GPU-aaaa, 81920, 1, P0, Disabled, A100\n1, GPU-bbbb, 81559, 1, P0, Disabled, H100\n")
	for _, card := range []string{"0", "1"} {
		b.dibs(0, "check", "--gpu", card, "--mem", "80G")
		b.dibs(0, "run", "--gpu", card, "--mem", "80G", "--no-wait", "--", "true").says("granted whole")
	}
	b.dibs(exitUsage, "run", "--mem", "81G", "--", "true")

	b.hold("small", "--gpu", "0", "--mem", "100M")
	b.enqueue("all", "--gpu", "0", "--mem", "80G")
	b.end("small")
	b.startsAlone("all")
	b.dibs(exitNotNow, "run", "--gpu", "0", "--mem", "100M", "--no-wait", "--", "true")
}

func TestRequestForAllOfACardsMemoryAvoidsOneWhereAnExemptProgramHasMuch(t *testing.T) {
	b := newProbedBox(t, "DIBS_GPU_EXEMPT=triton")
	b.write("tools/gpus", strings.Replace(twoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 18003", 1))
	b.write("tools/apps", "GPU-aaaa, 4194999, 18000, triton\n")
	b.dibs(exitNotNow, "check", "--gpu", "0", "--mem", "24G")
	_, job := b.hold("all", "--mem", "24G")
	equal(t, "the card", job.Cards, "atlas/1")
	b.enqueue("next", "--gpu", "0", "--mem", "24G")
	b.ollamaRests()
	b.started("next")
}

func TestFirstRequestAfterARenumberingGetsTheCardThatHasTheIndexNow(t *testing.T) {
	b := newProbedBox(t, "DIBS_DEVICE_IDS=uuid")
	device := func() string {
		return b.dibs(0, "run", "--gpu", "0", "--", "/bin/sh", "-c", "echo $CUDA_VISIBLE_DEVICES").stdout()
	}
	equal(t, "the card", device(), "GPU-aaaa\n")
	b.write("tools/gpus", strings.NewReplacer("aaaa", "bbbb", "bbbb", "aaaa").Replace(twoCards))
	b.slowDown("1")
	b.outwait("nothing")
	equal(t, "the card of an idle box", device(), "GPU-bbbb\n")

	b.dibs(0, "stop")
	b.write("tools/gpus", twoCards)
	equal(t, "the card after a restart", device(), "GPU-aaaa\n")
}

func TestReserveAdoptsTheCardThatAProcessAlreadyUses(t *testing.T) {
	b := newProbedBox(t)
	server := b.outsider("server", "-child", "plain")
	b.computes("GPU-bbbb", b.started("server-child").Process)
	b.reserve("--pid", fmt.Sprint(server.Process.PID), "--no-wait")
	card := b.card(1)
	equal(t, "the state", card.State, lease.CardHeld)
	equal(t, "the pid", *card.Holders[0].PID, server.Process.PID)
}

func TestReservationInUseAtItsDeadlineIsOverdue(t *testing.T) {
	b := newProbedBox(t)
	b.reserve("--for", "1h", "--gpu", "1", "--lane", "idle")
	equal(t, "idle", b.card(1).Idle, true)

	server := b.outsider("server")
	b.computes("GPU-aaaa", server.Process)
	b.reserve("--for", "200ms", "--lane", "forgetful", "--despite-busy")
	b.enqueue("next", "--despite-busy")
	b.await("it is overdue", func() bool { return b.card(0).Holders[0].Overdue })
	contains(t, b.dibs(0, "status").stdout(), "overdue", "idle", fmt.Sprint("pid ", server.Process.PID))
	b.stillWaits("next")

	// A probe that fails does not show the card idle.
	b.write("tools/error", "NVIDIA-SMI has failed\n")
	b.write("tools/apps", "")
	equal(t, "the holder", b.card(0).Holders[0].Lane, "forgetful")
	must(t, os.Remove(b.path("tools/error")))
	b.started("next")
}

func TestHandOffNeitherWaitsForAProbeNorBlamesTheHolderThatLeft(t *testing.T) {
	b := newProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
	_, job := b.hold("first", "--gpu", "0")
	b.enqueue("next", "--gpu", "0")
	b.computes("GPU-aaaa", job.Process)
	equal(t, "idle", b.card(0).Idle, false)

	b.write("tools/hang", "")
	b.end("first")
	b.startsAlone("next")
}

func TestIdleCardIsNotGrantedOnAnOldProbe(t *testing.T) {
	b := newProbedBox(t)
	b.dibs(0, "run", "--", "true")
	b.status()
	probes := b.probes()
	b.throughout(lease.ProbeLife+time.Second, func() { equal(t, "the probes of an idle box", b.probes(), probes) })
	b.computes("GPU-aaaa", b.outsider("server").Process)
	b.dibs(exitNotNow, "run", "--gpu", "0", "--no-wait", "--", "true")
}

func TestStatusFlagsWorkOnACardThatWasNotGranted(t *testing.T) {
	b := newProbedBox(t)
	b.hold("stray", "--gpu", "0", "--", "-child", "hidden")
	b.computes("GPU-bbbb", b.started("stray-child").Process)
	equal(t, "the state", b.card(1).State, lease.CardBusy)
	contains(t, b.dibs(0, "status").stdout(), "warning:", "belongs to lane stray", "which was granted atlas/0")
}

func TestReorderedIndicesMoveNoHold(t *testing.T) {
	b := newProbedBox(t)
	b.hold("first", "--gpu", "0")
	b.write("tools/gpus", strings.NewReplacer("aaaa", "bbbb", "bbbb", "aaaa").Replace(twoCards))
	card := b.card(1)
	equal(t, "the held card", *card.UUID+" "+string(card.State), "GPU-aaaa held")
	_, job := b.with("DIBS_DEVICE_IDS=uuid").hold("next")
	equal(t, "the device", job.Devices, "GPU-bbbb")
}

func TestFailingToolIsAFaultAndHoldsStay(t *testing.T) {
	b := newProbedBox(t)
	b.hold("first", "--gpu", "0")
	b.write("tools/error", "Failed to initialize NVML: Driver/library version mismatch\n")
	for range 2 {
		status := b.status()
		equal(t, "the states", fmt.Sprint(status.Cards[0].State, " ", status.Cards[1].State), "held fault")
		b.dibs(exitNotNow, "run", "--no-wait", "--despite-busy", "--", "true").says("version mismatch")
		b.dibs(exitCannotDecide, "check", "--gpu", "1")
		contains(t, b.dibs(exitFailed, "doctor").stdout(), "problem", "version mismatch")
		b.dibs(0, "stop")
	}
	b.enqueue("next")
	must(t, os.Remove(b.path("tools/error")))
	equal(t, "the card", b.started("next").Cards, "atlas/1")
}

func TestToolThatFailsFromTheStartIsNoFallback(t *testing.T) {
	b := newProbedBox(t)
	b.write("tools/error", "No devices were found\n")
	equal(t, "the state", b.card(0).State, lease.CardFault)
	b.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("No devices were found")
}

func TestRunThatIsStoppedBeforeItsRequestIsQueuedIsPassedOver(t *testing.T) {
	b := newProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=1m")
	b.status()
	b.write("tools/slow", "")
	b.write("tools/gpus", twoCards+"2, GPU-cccc, 24564, 3, P8, [N/A], NVIDIA GeForce RTX 4090\n")
	before := b.probes()
	stopped := b.run("stopped", "--gpu", "2")
	b.await("its request waits for a probe to find the card", func() bool { return b.probes() > before })
	b.signal(stopped.identity, syscall.SIGSTOP)
	must(t, os.Remove(b.path("tools/slow")))
	b.await("it is queued", func() bool { return b.queue() == "stopped" })
	b.dibs(0, "run", "--gpu", "2", "--no-wait", "--", "true")
	b.signal(stopped.identity, syscall.SIGCONT)
	b.started("stopped")
}

func TestStatusAnswersWhileAProbeHangs(t *testing.T) {
	b := newProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
	b.hold("first", "--gpu", "0")
	b.write("tools/hang", "")
	b.awaitState(1, lease.CardUndecidable)
	equal(t, "the held card", b.card(0).State, lease.CardHeld)
	probes := b.probes()
	b.status()
	equal(t, "the probes while one is in flight", b.probes(), probes)
}

func TestBoxWithNoToolOffersOneCardAndSaysSo(t *testing.T) {
	b := newProbedBox(t)
	must(t, os.Remove(b.path("tools/nvidia-smi")))
	b.dibs(0, "run", "--", "true").says("one unprobed card")
	contains(t, b.dibs(0, "status").stdout(), "one unprobed card")
	b.dibs(exitUsage, "run", "--gpus", "2", "--", "true")
}

func TestBoxWithNoToolKeepsItsDeclaredCardsThroughARestart(t *testing.T) {
	b := newProbedBox(t)
	must(t, os.Remove(b.path("tools/nvidia-smi")))
	b.with("DIBS_CARDS=2").hold("first")
	b.enqueue("both", "--gpus", "2")
	b.dibs(0, "stop")
	b.end("first")
	equal(t, "the devices", b.started("both").Devices, "0,1")
}
