//go:build ollama

package cards

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// withRealOllama starts the ollama that is on the PATH, with a home and a port of its own.
func withRealOllama(b *harness.Box) *harness.Box {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(b.T, err)
	url := "http://" + listener.Addr().String()
	harness.Must(b.T, listener.Close())
	b = b.With("HOME="+b.Path("ollama"), "OLLAMA_NO_CLOUD=1", "DIBS_RUNTIME_OLLAMA="+url)
	server := b.Spawn(b.With("OLLAMA_HOST="+url).Command("ollama", "serve"))
	b.T.Cleanup(func() {
		if b.T.Failed() {
			b.T.Logf("Ollama's log:\n%s", server.Stderr())
		}
	})
	b.Await("Ollama answers", func() bool {
		response, err := http.Get(url)
		return err == nil && response.Body.Close() == nil
	})
	return b
}

func TestRealOllamaBehindTheGate(t *testing.T) {
	b := withRealOllama(harness.NewBox(t))
	g := startGate(b, "--no-wait")
	b = b.With("OLLAMA_HOST=" + g.url)
	ollama := func(args ...string) *harness.Process {
		return b.Spawn(b.Command(append([]string{"ollama"}, args...)...))
	}
	post := func(path, body string, headers ...string) reply {
		return g.open("POST "+path, strings.NewReader(body), headers...)
	}
	const chat = `{"model":"tiny","stream":true,"max_tokens":8,"messages":[{"role":"user","content":"hello"}]}`

	// What needs no GPU goes on under somebody else's hold.
	id := b.Reserve("--for", "1h", "--lane", "judge")
	b.Write("tiny.gguf", string(tinyModel()))
	b.Write("Modelfile", "FROM ./tiny.gguf\nPARAMETER num_predict 8\nPARAMETER top_k 20\nPARAMETER num_thread 1\n")
	ollama("create", "tiny").Exits(0)
	harness.Contains(t, ollama("list").Exits(0).Stdout(), "tiny")
	harness.Contains(t, ollama("show", "tiny").Exits(0).Stdout(), "llama")
	harness.Contains(t, g.answers(200, "GET /v1/models"), "tiny")

	// The holder generates, and nobody else can do so or unload its model.
	harness.Contains(t, b.With("DIBS_HOLD="+id).Sh("ollama run tiny hello"), " w")
	harness.Contains(t, post("/v1/chat/completions", chat, bearer(id)).rest(), `"content":" w`, "data: [DONE]")
	ollama("run", "tiny", "hello").Exits(1).Says("lane judge")
	ollama("stop", "tiny").Exits(1).Says("lane judge")
	harness.Equal(t, "a stranger's status", post("/v1/chat/completions", chat).status, 503)
	harness.Contains(t, ollama("ps").Exits(0).Stdout(), "tiny")

	// Ollama's own protection holds.
	g.answers(403, "GET /api/tags", "Origin: https://site.example")
	g.answers(403, "GET /api/tags", "Host: rebound.example")

	// With the card free, anybody's call takes it for as long as the reply lasts.
	b.Dibs(0, "release", id)
	harness.Contains(t, b.Sh("dibs run -- ollama run tiny hello; ollama run tiny hello"), " w")
	harness.Contains(t, b.Dibs(0, "history", "--json").Stdout(), "POST /api/generate from pid", "(ollama, ")
	stream := post("/api/generate", `{"model":"tiny","prompt":"hello","options":{"num_predict":-1}}`)
	harness.Contains(t, stream.line(), `"done":false`)
	b.Dibs(harness.ExitNotNow, "check").Says("lane gate")
	stream.hangUp()
	b.AwaitState(0, lease.CardFree)
}
