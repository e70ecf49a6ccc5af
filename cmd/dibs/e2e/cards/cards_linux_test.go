package cards

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func countProbes(b *harness.Box) int { return strings.Count(b.Read("tools/calls"), "--query-gpu") }

func TestUnmanagedUseBlocksACardAndTheRefusalSaysHowToClearIt(t *testing.T) {
	b := harness.NewProbedBox(t)
	server := b.Outsider("server")
	b.Computes("GPU-aaaa", server.Process)
	b.Dibs(harness.ExitNotNow, "run", "--gpu", "0", "--no-wait", "--", "true").Says(
		fmt.Sprintf("atlas/0 is busy: pid %d (python3, user ", server.Process.PID), "running for", "9000 MiB",
		"wait for it, or ask", fmt.Sprint("dibs reserve --pid ", server.Process.PID), "--despite-busy")
	b.Dibs(harness.ExitNotNow, "check", "--gpu", "GPU-aaaa")
	_, job := b.Hold("elsewhere")
	harness.Equal(t, "the card", job.Cards, "atlas/1")

	b.Dibs(0, "run", "--despite-busy", "--no-wait", "--", "true")
	harness.Equal(t, "the history's flag", b.History()[0].DespiteBusy, true)
	harness.Contains(t, b.Read("home/logs/coordinator.log"), "granted despite busy")
	b.Dibs(harness.ExitNotNow, "run", "--gpu", "1", "--despite-busy", "--no-wait", "--", "true")

	b.Enqueue("next")
	b.Write("tools/apps", "")
	harness.Equal(t, "the card", b.Started("next").Cards, "atlas/0")
}

func TestConfigClearsABusyCardAsTheRefusalSays(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Write("tools/apps", fmt.Sprintf("GPU-aaaa, %d, 400, /opt/transcoder\n", b.Outsider("service").Process.PID))
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "GPU-bbbb, 24564, 3", "GPU-bbbb, 24564, 3300", 1))
	b.Dibs(harness.ExitNotNow, "check", "--gpu", "0").Says("transcoder")
	b.Dibs(harness.ExitNotNow, "check", "--gpu", "1").Says("3300 MiB in use, owner unknown", `gpu.idle_memory: ["1=4096M"]`)

	b.Write("home/config.yaml", "gpu.exempt: [\"transcoder\"]\ngpu.idle_memory: [\"1=4096M\"]\n")
	harness.Contains(t, b.Dibs(0, "doctor").Stdout(), "started without gpu.exempt=transcoder", "dibs stop")
	b.Dibs(0, "stop")
	b.Dibs(0, "run", "--gpus", "2", "--no-wait", "--", "true")
}

func TestNoRemedyEndsOrHidesSomebodysWork(t *testing.T) {
	b := harness.NewProbedBox(t)
	pid := b.Outsider("colleague").Process.PID
	harm := regexp.MustCompile(`kill|gpu.exempt|gpu.idle_memory|--force`)
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 9000", 1))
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
		b.Write("tools/apps", process)
		said := b.Dibs(harness.ExitNotNow, "check", "--gpu", "0").Says(advice).Stderr()
		harness.Equal(t, "the harmful advice in "+said, harm.FindString(said), "")
	}
}

func TestRequestForAllOfACardsMemoryGetsItWhole(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Write("tools/gpus", "0, GPU-aaaa, 81920, 1, P0, Disabled, A100\n1, GPU-bbbb, 81559, 1, P0, Disabled, H100\n")
	for _, card := range []string{"0", "1"} {
		b.Dibs(0, "check", "--gpu", card, "--mem", "80G")
		b.Dibs(0, "run", "--gpu", card, "--mem", "80G", "--no-wait", "--", "true").Says("granted whole")
	}
	b.Dibs(harness.ExitUsage, "run", "--mem", "81G", "--", "true")

	b.Hold("small", "--gpu", "0", "--mem", "100M")
	b.Enqueue("all", "--gpu", "0", "--mem", "80G")
	b.End("small")
	b.StartsAlone("all")
	b.Dibs(harness.ExitNotNow, "run", "--gpu", "0", "--mem", "100M", "--no-wait", "--", "true")
}

func TestRequestForAllOfACardsMemoryAvoidsOneWhereAnExemptProgramHasMuch(t *testing.T) {
	b := harness.NewProbedBox(t, "DIBS_GPU_EXEMPT=triton")
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 18003", 1))
	b.Write("tools/apps", "GPU-aaaa, 4194999, 18000, triton\n")
	b.Dibs(harness.ExitNotNow, "check", "--gpu", "0", "--mem", "24G")
	_, job := b.Hold("all", "--mem", "24G")
	harness.Equal(t, "the card", job.Cards, "atlas/1")
	b.Enqueue("next", "--gpu", "0", "--mem", "24G")
	ollamaRests(b)
	b.Started("next")
}

func TestFirstRequestAfterARenumberingGetsTheCardThatHasTheIndexNow(t *testing.T) {
	b := harness.NewProbedBox(t, "DIBS_DEVICE_IDS=uuid")
	device := func() string {
		return b.Dibs(0, "run", "--gpu", "0", "--", "/bin/sh", "-c", "echo $CUDA_VISIBLE_DEVICES").Stdout()
	}
	harness.Equal(t, "the card", device(), "GPU-aaaa\n")
	b.Write("tools/gpus", strings.NewReplacer("aaaa", "bbbb", "bbbb", "aaaa").Replace(harness.TwoCards))
	slowDown(b, "1")
	outwait(b, "nothing")
	harness.Equal(t, "the card of an idle box", device(), "GPU-bbbb\n")

	b.Dibs(0, "stop")
	b.Write("tools/gpus", harness.TwoCards)
	harness.Equal(t, "the card after a restart", device(), "GPU-aaaa\n")
}

func TestReserveAdoptsTheCardThatAProcessAlreadyUses(t *testing.T) {
	b := harness.NewProbedBox(t)
	server := b.Outsider("server", "-child", "plain")
	b.Computes("GPU-bbbb", b.Started("server-child").Process)
	b.Reserve("--pid", fmt.Sprint(server.Process.PID), "--no-wait")
	card := b.Card(1)
	harness.Equal(t, "the state", card.State, lease.CardHeld)
	harness.Equal(t, "the pid", *card.Holders[0].PID, server.Process.PID)
}

func TestReservationInUseAtItsDeadlineIsOverdue(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Reserve("--for", "1h", "--gpu", "1", "--lane", "idle")
	harness.Equal(t, "idle", b.Card(1).Idle, true)

	server := b.Outsider("server")
	b.Computes("GPU-aaaa", server.Process)
	b.Reserve("--for", "200ms", "--lane", "forgetful", "--despite-busy")
	b.Enqueue("next", "--despite-busy")
	b.Await("it is overdue", func() bool { return b.Card(0).Holders[0].Overdue })
	harness.Contains(t, b.Dibs(0, "status").Prose(), "overdue", "idle", fmt.Sprint("pid ", server.Process.PID))
	b.StillWaits("next")

	// A probe that fails does not show the card idle.
	b.Write("tools/error", "NVIDIA-SMI has failed\n")
	b.Write("tools/apps", "")
	harness.Equal(t, "the holder", b.Card(0).Holders[0].Lane, "forgetful")
	harness.Must(t, os.Remove(b.Path("tools/error")))
	b.Started("next")
}

func TestHandOffNeitherWaitsForAProbeNorBlamesTheHolderThatLeft(t *testing.T) {
	b := harness.NewProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
	_, job := b.Hold("first", "--gpu", "0")
	b.Enqueue("next", "--gpu", "0")
	b.Computes("GPU-aaaa", job.Process)
	harness.Equal(t, "idle", b.Card(0).Idle, false)

	b.Write("tools/hang", "")
	b.End("first")
	b.StartsAlone("next")
}

func TestIdleCardIsNotGrantedOnAnOldProbe(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Dibs(0, "run", "--", "true")
	b.Status()
	probes := countProbes(b)
	b.Throughout(lease.ProbeLife+time.Second, func() { harness.Equal(t, "the probes of an idle box", countProbes(b), probes) })
	b.Computes("GPU-aaaa", b.Outsider("server").Process)
	b.Dibs(harness.ExitNotNow, "run", "--gpu", "0", "--no-wait", "--", "true")
}

func TestStatusFlagsWorkOnACardThatWasNotGranted(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Hold("stray", "--gpu", "0", "--", "-child", "hidden")
	b.Computes("GPU-bbbb", b.Started("stray-child").Process)
	harness.Equal(t, "the state", b.Card(1).State, lease.CardBusy)
	harness.Contains(t, b.Dibs(0, "status").Prose(), "warning:", "belongs to lane stray", "which was granted atlas/0")
}

func TestReorderedIndicesMoveNoHold(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Hold("first", "--gpu", "0")
	b.Write("tools/gpus", strings.NewReplacer("aaaa", "bbbb", "bbbb", "aaaa").Replace(harness.TwoCards))
	card := b.Card(1)
	harness.Equal(t, "the held card", *card.UUID+" "+string(card.State), "GPU-aaaa held")
	_, job := b.With("DIBS_DEVICE_IDS=uuid").Hold("next")
	harness.Equal(t, "the device", job.Devices, "GPU-bbbb")
}

func TestFailingToolIsAFaultAndHoldsStay(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Hold("first", "--gpu", "0")
	b.Write("tools/error", "Failed to initialize NVML: Driver/library version mismatch\n")
	for range 2 {
		status := b.Status()
		harness.Equal(t, "the states", fmt.Sprint(status.Cards[0].State, " ", status.Cards[1].State), "held fault")
		b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--despite-busy", "--", "true").Says("version mismatch")
		b.Dibs(harness.ExitCannotDecide, "check", "--gpu", "1")
		harness.Contains(t, b.Dibs(harness.ExitFailed, "doctor").Stdout(), "problem", "version mismatch")
		b.Dibs(0, "stop")
	}
	b.Enqueue("next")
	harness.Must(t, os.Remove(b.Path("tools/error")))
	harness.Equal(t, "the card", b.Started("next").Cards, "atlas/1")
}

func TestToolThatFailsFromTheStartIsNoFallback(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Write("tools/error", "No devices were found\n")
	harness.Equal(t, "the state", b.Card(0).State, lease.CardFault)
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("No devices were found")
}

func TestRunThatIsStoppedBeforeItsRequestIsQueuedIsPassedOver(t *testing.T) {
	b := harness.NewProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=1m")
	b.Status()
	b.Write("tools/slow", "")
	b.Write("tools/gpus", harness.TwoCards+"2, GPU-cccc, 24564, 3, P8, [N/A], NVIDIA GeForce RTX 4090\n")
	before := countProbes(b)
	stopped := b.Run("stopped", "--gpu", "2")
	b.Await("its request waits for a probe to find the card", func() bool { return countProbes(b) > before })
	b.Signal(stopped.Identity, syscall.SIGSTOP)
	harness.Must(t, os.Remove(b.Path("tools/slow")))
	b.Await("it is queued", func() bool { return b.Queue() == "stopped" })
	b.Dibs(0, "run", "--gpu", "2", "--no-wait", "--", "true")
	b.Signal(stopped.Identity, syscall.SIGCONT)
	b.Started("stopped")
}

func TestStatusAnswersWhileAProbeHangs(t *testing.T) {
	b := harness.NewProbedBox(t, "DIBS_GPU_PROBE_TIMEOUT=5m")
	b.Hold("first", "--gpu", "0")
	b.Write("tools/hang", "")
	b.AwaitState(1, lease.CardUndecidable)
	harness.Equal(t, "the held card", b.Card(0).State, lease.CardHeld)
	probes := countProbes(b)
	b.Status()
	harness.Equal(t, "the probes while one is in flight", countProbes(b), probes)
}

func TestBoxWithNoToolOffersOneCardAndSaysSo(t *testing.T) {
	b := harness.NewProbedBox(t)
	harness.Must(t, os.Remove(b.Path("tools/nvidia-smi")))
	b.Dibs(0, "run", "--", "true").Says("one unprobed card")
	harness.Contains(t, b.Dibs(0, "status").Prose(), "one unprobed card")
	b.Dibs(harness.ExitUsage, "run", "--gpus", "2", "--", "true")
}

func TestBoxWithNoToolKeepsItsDeclaredCardsThroughARestart(t *testing.T) {
	b := harness.NewProbedBox(t)
	harness.Must(t, os.Remove(b.Path("tools/nvidia-smi")))
	b.With("DIBS_CARDS=2").Hold("first")
	b.Enqueue("both", "--gpus", "2")
	b.Dibs(0, "stop")
	b.End("first")
	harness.Equal(t, "the devices", b.Started("both").Devices, "0,1")
}
