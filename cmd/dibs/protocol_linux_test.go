package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func TestClientSendsNothingButTheProbeToAnotherVersion(t *testing.T) {
	t.Parallel()
	for _, probe := range []string{`{"protocol_version":6}`, `{"protocol_version":8,"pid":"new"}`, `{}`, `hello`} {
		t.Run(probe, func(t *testing.T) {
			b := newBox(t)
			endpoint := protocol.Locate(b.home)
			must(t, os.MkdirAll(endpoint.Lifelines(), 0o755))
			listener, err := endpoint.Listen()
			must(t, err)
			var mu sync.Mutex
			var calls []string
			server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				calls = append(calls, r.URL.Path)
				fmt.Fprint(w, probe)
			})}
			go func() { _ = server.Serve(listener) }()
			defer server.Close()

			b.run("first").exits(exitProtocol)
			b.notStarted("first")
			b.dibs(exitProtocol, "reserve", "--for", "1h")
			equal(t, "the code", decode[protocol.Failure](b.dibs(exitProtocol, "status", "--json")).Error.Code, protocol.ProtocolMismatch)
			// Stopping is the remedy, so it has to cross versions.
			b.dibs(0, "stop")
			mu.Lock()
			defer mu.Unlock()
			equal(t, "the calls", strings.Join(calls, " "), "/probe /probe /probe /stop")
		})
	}
}
