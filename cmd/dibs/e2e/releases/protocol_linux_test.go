package releases

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func TestClientSendsNothingButTheProbeToAnotherVersion(t *testing.T) {
	t.Parallel()
	for _, probe := range []string{`{"protocol_version":6}`, `{"protocol_version":8,"pid":"new"}`, `{}`, `hello`} {
		t.Run(probe, func(t *testing.T) {
			b := harness.NewBox(t)
			endpoint := protocol.Locate(b.Home)
			harness.Must(t, os.MkdirAll(endpoint.Lifelines(), 0o755))
			listener, err := endpoint.Listen()
			harness.Must(t, err)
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

			b.Run("first").Exits(harness.ExitProtocol)
			b.NotStarted("first")
			b.Dibs(harness.ExitProtocol, "reserve", "--for", "1h")
			harness.Equal(t, "the code", harness.Decode[protocol.Failure](b.Dibs(harness.ExitProtocol, "status", "--json")).Error.Code, protocol.ProtocolMismatch)
			// Stopping is the remedy, so it has to cross versions.
			b.Dibs(0, "stop")
			mu.Lock()
			defer mu.Unlock()
			harness.Equal(t, "the calls", strings.Join(calls, " "), "/probe /probe /probe /stop")
		})
	}
}
