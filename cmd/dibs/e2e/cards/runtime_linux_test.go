package cards

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	noModel  = `{"models":[]}`
	cpuModel = `{"models":[{"name":"tiny","size":500,"size_vram":0}]}`
	gpuModel = `{"models":[{"name":"qwen:14b","size":9437184000,"size_vram":9437184000,"expires_at":"2318-12-17T09:30:00Z"}]}`
)

// withOllama stands in for Ollama. It answers /api/ps from the file ps, fails while that is empty, and notes each POST in the file posts.
func withOllama(b *harness.Box, ps string) *harness.Box {
	b.Write("ps", ps)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodPost {
			harness.AppendLine(b.Path("posts"), r.URL.Path+" "+string(body))
		} else if answer := b.Read("ps"); answer != "" && r.URL.Path == "/api/ps" {
			fmt.Fprint(w, answer)
		} else {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	b.T.Cleanup(server.Close)
	return b.With("DIBS_RUNTIME_OLLAMA=" + server.URL)
}

func ollamaComputes(b *harness.Box) {
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 9400", 1))
	b.Write("tools/apps", "GPU-aaaa, 4194999, 9390, /usr/local/bin/ollama\n")
}

func ollamaRests(b *harness.Box) {
	b.Write("tools/gpus", harness.TwoCards)
	b.Write("tools/apps", "")
}

func TestStaleIsOldAndNoModelAtOnceAndFreesNothingByDefault(t *testing.T) {
	b := withOllama(harness.NewBox(t), noModel)
	b.Write("gpu.lock", harness.OldLine)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	harness.Equal(t, "stale, while young", b.LegacyHolder().Stale, false)
	b.AgeLock(5 * time.Hour)
	for ps, want := range map[string]bool{noModel: true, cpuModel: true, gpuModel: false, "": false, "{}": false, "<html>": false} {
		b.Write("ps", ps)
		harness.Equal(t, "stale, with the answer "+ps, b.LegacyHolder().Stale, want)
	}
	b.Write("ps", noModel)
	harness.Contains(t, b.Dibs(0, "status").Stdout(), "stale")
	b.Dibs(harness.ExitNotNow, "run", "--wait", "300ms", "--", "true")
}

func TestLineIsNeverStaleWithoutARuntime(t *testing.T) {
	b := harness.NewBox(t, "DIBS_LEGACY_FREE_STALE=true")
	b.Write("gpu.lock", harness.OldLine)
	b.AgeLock(500 * time.Hour)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	harness.Equal(t, "stale", b.LegacyHolder().Stale, false)
}

func TestConfigCanLetAStaleLineFreeTheCardButNeverALiveOne(t *testing.T) {
	b := harness.NewBox(t, "DIBS_LEGACY_FREE_STALE=true", "DIBS_LEGACY_STALE_AFTER=4h")
	b = b.With("DIBS_RUNTIME_COMMAND=cat " + b.Path("models"))
	b.Write("models", "")
	line, process := b.LegacyLane()
	b.Write("gpu.lock", line)
	b.AgeLock(5 * time.Hour)
	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Enqueue("next")
	b.StillWaits("next")

	// Nor one whose pid runs, though it gives no birth to confirm it by.
	b.Write("gpu.lock", fmt.Sprintf("bench pid=%d\n", process.PID))
	b.AgeLock(5 * time.Hour)
	b.StillWaits("next")

	// A command that fails has not said that there is no model.
	harness.Must(t, os.Remove(b.Path("models")))
	b.Status()
	b.Write("gpu.lock", harness.OldLine)
	b.AgeLock(5 * time.Hour)
	b.StillWaits("next")
	b.Write("models", "llama-70b\n")
	b.StillWaits("next")
	b.Write("models", "\n")
	b.Started("next")
	harness.Contains(t, *b.History()[0].ForceReason, "stale")
	harness.Equal(t, "the file", b.Read("gpu.lock"), harness.OldLine)

	// The new holder's own model does not bring the line back.
	b.Write("models", "llama-70b\n")
	harness.Equal(t, "the number of holders", len(b.Card(0).Holders), 1)
}

func TestLanesTakeTurnsWhileTheirRuntimeKeepsItsModel(t *testing.T) {
	b := withOllama(harness.NewProbedBox(t), gpuModel)
	ollamaComputes(b)
	for _, lane := range []string{"judge", "bench"} {
		b.Dibs(0, "run", "--gpu", "0", "--lane", lane, "--no-wait", "--", "true")
	}
	harness.Equal(t, "the calls that change anything", b.Read("posts"), "")
}

func TestOllamasWorkerIsKnownByItsPathOrItsParentAndAPersonsOwnIsNot(t *testing.T) {
	b := withOllama(harness.NewProbedBox(t), gpuModel)
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 9400", 1))
	b.Write("tools/ollama", "#!/bin/sh\njob \"$@\"\nexit\n")
	b.Spawn(b.Command(b.Path("tools/ollama"), b.Jobs, "worker"))
	b.Write("tools/ollama-vs-cpp", b.Read("tools/ollama"))
	b.Spawn(b.Command(b.Path("tools/ollama-vs-cpp"), b.Jobs, "own"))
	worker, own := b.Started("worker").Process.PID, b.Started("own").Process.PID
	for process, state := range map[string]lease.CardState{
		"4194999, 9390, /usr/local/lib/ollama/llama-server":         lease.CardFree,
		"4194999, 9390, /home/bob/lib/ollama/venv/bin/python":       lease.CardBusy,
		fmt.Sprint(worker, ", 9390, llama-server"):                  lease.CardFree,
		fmt.Sprint(worker, ", 9390, python3"):                       lease.CardBusy,
		fmt.Sprint(own, ", 9390, /home/ana/llama.cpp/llama-server"): lease.CardBusy,
	} {
		b.Write("tools/apps", "GPU-aaaa, "+process)
		harness.Equal(t, "the state with "+process, b.Card(0).State, state)
	}
}

func TestOverdueReservationHasItsModelUnloadedUnlessItHasOtherWork(t *testing.T) {
	b := withOllama(harness.NewProbedBox(t, "DIBS_RUNTIME_UNLOAD=true"), gpuModel)
	b.Reserve("--for", "1s", "--gpu", "0")
	b.Computes("GPU-aaaa", b.Outsider("notebook").Process)
	b.Enqueue("next", "--gpu", "0")
	b.Await("it is overdue", func() bool { return b.Card(0).Holders[0].Overdue })
	b.StillWaits("next")
	harness.Equal(t, "the calls under its work", b.Read("posts"), "")

	ollamaComputes(b)
	b.Await("the unload is asked for", func() bool { return b.Read("posts") != "" })
	b.StillWaits("next")
	b.Write("ps", noModel)
	ollamaRests(b)
	b.Started("next")
}

func TestReservationOutlastsItsDeadlineWhileAModelIsLoaded(t *testing.T) {
	b := withOllama(harness.NewProbedBox(t, "DIBS_RUNTIME_GPU=0"), gpuModel)
	b.Reserve("--for", "100ms", "--gpu", "0")
	b.Reserve("--for", "100ms", "--gpu", "1")
	b.AwaitState(1, lease.CardFree)
	harness.Contains(t, b.Card(0).Reason, "overdue", "qwen:14b")
	b.Write("ps", "")
	harness.Contains(t, b.Card(0).Reason, "overdue", "does not answer")
	b.Write("ps", noModel)
	b.AwaitState(0, lease.CardFree)
}

func TestUnloadIsDoneOnlyWhenMeasuredMemoryFalls(t *testing.T) {
	b := withOllama(harness.NewProbedBox(t, "DIBS_RUNTIME_UNLOAD=true"), gpuModel)
	ollamaComputes(b)
	b.Hold("first", "--gpu", "0")
	next := b.Enqueue("next", "--gpu", "0")
	harness.Equal(t, "the calls under a holder", b.Read("posts"), "")
	b.End("first")
	b.Await("the unload is asked for", func() bool { return b.Read("posts") != "" })
	harness.Equal(t, "the call", b.Read("posts"), `/api/generate {"model":"qwen:14b","keep_alive":0}`+"\n")
	next.Says("models have left its memory")

	b.Write("ps", noModel)
	b.StillWaits("next")
	ollamaRests(b)
	b.Started("next")
}

func TestUnloadSparesTheHolderOfAnotherCard(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_RUNTIME_UNLOAD=true")
	b = b.With("DIBS_RUNTIME_COMMAND=cat "+b.Path("models"), "DIBS_RUNTIME_UNLOAD_COMMAND=: >"+b.Path("models"))
	b.Write("models", "llama-70b\n")
	other, _ := b.Hold("other")
	for range 2 {
		b.Dibs(0, "run", "--no-wait", "--", "true")
	}
	harness.Equal(t, "the models", b.Read("models"), "llama-70b\n")
	b.End("other")
	other.Exits(0)
	harness.Equal(t, "the models under the next holder", b.Dibs(0, "run", "--gpus", "2", "--", "cat", "models").Stdout(), "")
}

func TestRuntimeThatStopsAnsweringHasNotUnloaded(t *testing.T) {
	b := withOllama(harness.NewBox(t, "DIBS_RUNTIME_UNLOAD=true"), gpuModel)
	b.Dibs(0, "run", "--", "true")
	b.Enqueue("next")
	b.Write("ps", "")
	b.StillWaits("next")
	b.Write("ps", noModel)
	b.Started("next")
}
