package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

const (
	noModel  = `{"models":[]}`
	cpuModel = `{"models":[{"name":"tiny","size":500,"size_vram":0}]}`
	gpuModel = `{"models":[{"name":"qwen:14b","size":9437184000,"size_vram":9437184000,"expires_at":"2318-12-17T09:30:00Z"}]}`
)

// withOllama stands in for Ollama. It answers /api/ps from the file ps, fails while that is empty, and notes each POST in the file posts.
func (b *box) withOllama(ps string) *box {
	b.write("ps", ps)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodPost {
			appendLine(b.path("posts"), r.URL.Path+" "+string(body))
		} else if answer := b.read("ps"); answer != "" && r.URL.Path == "/api/ps" {
			fmt.Fprint(w, answer)
		} else {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	b.t.Cleanup(server.Close)
	return b.with("DIBS_RUNTIME_OLLAMA=" + server.URL)
}

func (b *box) ollamaComputes() {
	b.write("tools/gpus", strings.Replace(twoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 9400", 1))
	b.write("tools/apps", "GPU-aaaa, 4194999, 9390, /usr/local/bin/ollama\n")
}

func (b *box) ollamaRests() {
	b.write("tools/gpus", twoCards)
	b.write("tools/apps", "")
}

func TestStaleIsOldAndNoModelAtOnceAndFreesNothingByDefault(t *testing.T) {
	b := newBox(t).withOllama(noModel)
	b.write("gpu.lock", oldLine)
	b.dibs(0, "legacy", "import", "gpu.lock")
	equal(t, "stale, while young", b.legacyHolder().Stale, false)
	b.ageLock(5 * time.Hour)
	for ps, want := range map[string]bool{noModel: true, cpuModel: true, gpuModel: false, "": false, "{}": false, "<html>": false} {
		b.write("ps", ps)
		equal(t, "stale, with the answer "+ps, b.legacyHolder().Stale, want)
	}
	b.write("ps", noModel)
	contains(t, b.dibs(0, "status").stdout(), "stale")
	b.dibs(exitNotNow, "run", "--wait", "300ms", "--", "true")
}

func TestLineIsNeverStaleWithoutARuntime(t *testing.T) {
	b := newBox(t, "DIBS_LEGACY_FREE_STALE=true")
	b.write("gpu.lock", oldLine)
	b.ageLock(500 * time.Hour)
	b.dibs(0, "legacy", "import", "gpu.lock")
	equal(t, "stale", b.legacyHolder().Stale, false)
}

func TestConfigCanLetAStaleLineFreeTheCardButNeverALiveOne(t *testing.T) {
	b := newBox(t, "DIBS_LEGACY_FREE_STALE=true", "DIBS_LEGACY_STALE_AFTER=4h")
	b = b.with("DIBS_RUNTIME_COMMAND=cat " + b.path("models"))
	b.write("models", "")
	line, process := b.harness()
	b.write("gpu.lock", line)
	b.ageLock(5 * time.Hour)
	b.dibs(0, "legacy", "import", "gpu.lock")
	b.enqueue("next")
	b.stillWaits("next")

	// Nor one whose pid runs, though it gives no birth to confirm it by.
	b.write("gpu.lock", fmt.Sprintf("bench pid=%d\n", process.PID))
	b.ageLock(5 * time.Hour)
	b.stillWaits("next")

	// A command that fails has not said that there is no model.
	must(t, os.Remove(b.path("models")))
	b.status()
	b.write("gpu.lock", oldLine)
	b.ageLock(5 * time.Hour)
	b.stillWaits("next")
	b.write("models", "llama-70b\n")
	b.stillWaits("next")
	b.write("models", "\n")
	b.started("next")
	contains(t, *b.history()[0].ForceReason, "stale")
	equal(t, "the file", b.read("gpu.lock"), oldLine)

	// The new holder's own model does not bring the line back.
	b.write("models", "llama-70b\n")
	equal(t, "the number of holders", len(b.card(0).Holders), 1)
}

func TestLanesTakeTurnsWhileTheirRuntimeKeepsItsModel(t *testing.T) {
	b := newProbedBox(t).withOllama(gpuModel)
	b.ollamaComputes()
	for _, lane := range []string{"judge", "bench"} {
		b.dibs(0, "run", "--gpu", "0", "--lane", lane, "--no-wait", "--", "true")
	}
	equal(t, "the calls that change anything", b.read("posts"), "")
}

func TestOllamasWorkerIsKnownByItsPathOrItsParentAndAPersonsOwnIsNot(t *testing.T) {
	b := newProbedBox(t).withOllama(gpuModel)
	b.write("tools/gpus", strings.Replace(twoCards, "GPU-aaaa, 24564, 3", "GPU-aaaa, 24564, 9400", 1))
	b.write("tools/ollama", "#!/bin/sh\njob \"$@\"\nexit\n")
	b.spawn(b.command(b.path("tools/ollama"), b.jobs, "worker"))
	b.write("tools/ollama-vs-cpp", b.read("tools/ollama"))
	b.spawn(b.command(b.path("tools/ollama-vs-cpp"), b.jobs, "own"))
	worker, own := b.started("worker").Process.PID, b.started("own").Process.PID
	for process, state := range map[string]lease.CardState{
		"4194999, 9390, /usr/local/lib/ollama/llama-server":         lease.CardFree,
		"4194999, 9390, /home/bob/lib/ollama/venv/bin/python":       lease.CardBusy,
		fmt.Sprint(worker, ", 9390, llama-server"):                  lease.CardFree,
		fmt.Sprint(worker, ", 9390, python3"):                       lease.CardBusy,
		fmt.Sprint(own, ", 9390, /home/ana/llama.cpp/llama-server"): lease.CardBusy,
	} {
		b.write("tools/apps", "GPU-aaaa, "+process)
		equal(t, "the state with "+process, b.card(0).State, state)
	}
}

func TestOverdueReservationHasItsModelUnloadedUnlessItHasOtherWork(t *testing.T) {
	b := newProbedBox(t, "DIBS_RUNTIME_UNLOAD=true").withOllama(gpuModel)
	b.reserve("--for", "1s", "--gpu", "0")
	b.computes("GPU-aaaa", b.outsider("notebook").Process)
	b.enqueue("next", "--gpu", "0")
	b.await("it is overdue", func() bool { return b.card(0).Holders[0].Overdue })
	b.stillWaits("next")
	equal(t, "the calls under its work", b.read("posts"), "")

	b.ollamaComputes()
	b.await("the unload is asked for", func() bool { return b.read("posts") != "" })
	b.stillWaits("next")
	b.write("ps", noModel)
	b.ollamaRests()
	b.started("next")
}

func TestReservationOutlastsItsDeadlineWhileAModelIsLoaded(t *testing.T) {
	b := newProbedBox(t, "DIBS_RUNTIME_GPU=0").withOllama(gpuModel)
	b.reserve("--for", "100ms", "--gpu", "0")
	b.reserve("--for", "100ms", "--gpu", "1")
	b.awaitState(1, lease.CardFree)
	contains(t, b.card(0).Reason, "overdue", "qwen:14b")
	b.write("ps", "")
	contains(t, b.card(0).Reason, "overdue", "does not answer")
	b.write("ps", noModel)
	b.awaitState(0, lease.CardFree)
}

func TestUnloadIsDoneOnlyWhenMeasuredMemoryFalls(t *testing.T) {
	b := newProbedBox(t, "DIBS_RUNTIME_UNLOAD=true").withOllama(gpuModel)
	b.ollamaComputes()
	b.hold("first", "--gpu", "0")
	next := b.enqueue("next", "--gpu", "0")
	equal(t, "the calls under a holder", b.read("posts"), "")
	b.end("first")
	b.await("the unload is asked for", func() bool { return b.read("posts") != "" })
	equal(t, "the call", b.read("posts"), `/api/generate {"model":"qwen:14b","keep_alive":0}`+"\n")
	next.says("models have left its memory")

	b.write("ps", noModel)
	b.stillWaits("next")
	b.ollamaRests()
	b.started("next")
}

func TestUnloadSparesTheHolderOfAnotherCard(t *testing.T) {
	b := newBox(t, "DIBS_CARDS=2", "DIBS_RUNTIME_UNLOAD=true")
	b = b.with("DIBS_RUNTIME_COMMAND=cat "+b.path("models"), "DIBS_RUNTIME_UNLOAD_COMMAND=: >"+b.path("models"))
	b.write("models", "llama-70b\n")
	other, _ := b.hold("other")
	for range 2 {
		b.dibs(0, "run", "--no-wait", "--", "true")
	}
	equal(t, "the models", b.read("models"), "llama-70b\n")
	b.end("other")
	other.exits(0)
	equal(t, "the models under the next holder", b.dibs(0, "run", "--gpus", "2", "--", "cat", "models").stdout(), "")
}

func TestRuntimeThatStopsAnsweringHasNotUnloaded(t *testing.T) {
	b := newBox(t, "DIBS_RUNTIME_UNLOAD=true").withOllama(gpuModel)
	b.dibs(0, "run", "--", "true")
	b.enqueue("next")
	b.write("ps", "")
	b.stillWaits("next")
	b.write("ps", noModel)
	b.started("next")
}
