package gate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func newProxy(upstream *url.URL) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		// The Origin goes on as it came, for the server to judge.
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 64,
			// vLLM closes an idle connection after 5 s, and a POST that meets the close cannot be sent again.
			IdleConnTimeout: 4 * time.Second,
		},
		FlushInterval: -1,
		// It would log each reply that is cut short, which the caller sees for itself.
		ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			fail(w, r, http.StatusBadGateway, fmt.Sprintf("dibs gate got no answer from %s: %v", upstream, err))
		},
	}
}

func (g *Gate) forward(w http.ResponseWriter, r *http.Request) {
	// Otherwise net/http discards the rest of the call as soon as the reply begins.
	_ = http.NewResponseController(w).EnableFullDuplex() // its own writers all can
	g.proxy.ServeHTTP(w, r)
}

// openEnded drops a reply's length, so that the caller sees its end only once the handler has given the cards back.
type openEnded struct{ http.ResponseWriter }

func (w openEnded) WriteHeader(status int) {
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
}

func (w openEnded) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// readAhead is for a call that may have to wait: net/http notices a hang-up only once the body has been read.
// It leaves a stream, or a large body, to flow later.
func readAhead(r *http.Request) error {
	const most = 16 << 20
	if r.ContentLength <= 0 || r.ContentLength > most {
		return nil
	}
	body, err := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// refuse leaves out the coordinator's remedies for a busy card, which are for somebody who typed a command.
func refuse(w http.ResponseWriter, r *http.Request, cause error) {
	failure := protocol.AsError(cause, protocol.Failed)
	remedies := failure.Remedies
	if failure.Code == protocol.Busy {
		remedies = []string{
			"try again later, or wait for it:  dibs run -- COMMAND",
			"if you hold it yourself, send your hold's id as the API key",
		}
	}
	w.Header().Set("Retry-After", "10")
	fail(w, r, http.StatusServiceUnavailable, strings.Join(append([]string{"dibs gate: " + failure.Message}, remedies...), "; "))
}

// The forms of an error. Ollama too has one for its own routes, and another under /v1.
type (
	ollamaError struct {
		Error string `json:"error"`
	}
	openAIError struct {
		Error openAIDetail `json:"error"`
	}
	openAIDetail struct {
		Message string `json:"message"`
		Type    string `json:"type"`
	}
)

func fail(w http.ResponseWriter, r *http.Request, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	// Some of the call's body may be unread.
	w.Header().Set("Connection", "close")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	// These fail only if the caller has gone.
	if strings.HasPrefix(r.URL.Path, "/api/") {
		_ = encoder.Encode(ollamaError{message})
	} else {
		_ = encoder.Encode(openAIError{openAIDetail{Message: message, Type: "api_error"}})
	}
}
