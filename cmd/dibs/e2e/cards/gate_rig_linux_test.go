package cards

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// callMain is a caller with a process of its own. It posts to a URL, and prints the status and the reply.
func callMain() {
	response, err := http.Post(os.Args[1], "application/json", strings.NewReader("{}"))
	if err == nil {
		fmt.Println(response.StatusCode)
		_, err = io.Copy(os.Stdout, response.Body)
		_ = response.Body.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// modelServer stands in for one, and returns its URL. It answers with what it was sent.
// With ?until=FILE it then keeps the reply open until that file exists, and with ?echo it returns each line of the body as it comes.
func modelServer(b *harness.Box) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := http.NewResponseController(w)
		switch {
		case r.URL.Path == "/api/ps":
			fmt.Fprint(w, noModel)
		case r.URL.Query().Has("echo"):
			_ = reply.EnableFullDuplex()
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				fmt.Fprintln(w, lines.Text())
				_ = reply.Flush()
			}
		default:
			_, _ = io.Copy(io.Discard, r.Body)
			fmt.Fprintf(w, "served host=%s origin=%s keys=[%s%s]\n", r.Host, r.Header.Get("Origin"), r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"))
		}
		if until := r.URL.Query().Get("until"); until != "" {
			_ = reply.Flush()
			b.Await(until+" exists", func() bool { return r.Context().Err() != nil || harness.Exists(b.Path(until)) })
		}
	}))
	b.T.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// gate is a running one. The test's own process holds no card, so its calls are a stranger's.
type gate struct {
	*harness.Process
	url string
}

func startGate(b *harness.Box, flags ...string) gate {
	b.T.Helper()
	p := b.Start(append([]string{"gate", "--listen", "127.0.0.1:0"}, flags...)...)
	b.Await("the gate has its port", func() bool {
		select {
		case <-p.Done:
			b.T.Fatalf("the gate has exited:\n%s", p.Stderr())
		default:
		}
		return strings.HasSuffix(p.Stdout(), "\n")
	})
	return gate{p, strings.TrimSpace(p.Stdout())}
}

// reply is one whose body may still be coming.
type reply struct {
	status int
	header http.Header
	body   *bufio.Reader
	hangUp context.CancelFunc
}

// open sends a request such as "POST /api/chat", with headers such as "Host: name".
func (g gate) open(request string, body io.Reader, headers ...string) reply {
	t := g.Box.T
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(ctx, method, g.url+path, body)
	harness.Must(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	r.Host = r.Header.Get("Host")
	response, err := http.DefaultClient.Do(r)
	harness.Must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return reply{response.StatusCode, response.Header, bufio.NewReader(response.Body), cancel}
}

func (r reply) line() string {
	line, _ := r.body.ReadString('\n')
	return line
}

func (r reply) rest() string {
	rest, _ := io.ReadAll(r.body)
	return string(rest)
}

// answers checks a call's status, and returns the whole reply.
func (g gate) answers(status int, request string, headers ...string) string {
	g.Box.T.Helper()
	r := g.open(request, strings.NewReader("{}"), headers...)
	text := r.rest()
	harness.Equal(g.Box.T, fmt.Sprintf("the status of %s, with the reply %q,", request, text), r.status, status)
	return text
}

// call starts a caller in a process of its own.
func (g gate) call(path string) *harness.Process {
	return g.Box.Spawn(g.Box.Command("call", g.url+path))
}

func awaitServed(p *harness.Process, calls int) {
	p.Box.T.Helper()
	p.Box.Await(fmt.Sprintf("%d calls are served", calls), func() bool { return strings.Count(p.Stdout(), "served") == calls })
}

func awaitQueue(b *harness.Box, lanes string) {
	b.T.Helper()
	b.Await("the queue is "+lanes, func() bool { return b.Queue() == lanes })
}

func bearer[ID string | lease.HoldID](id ID) string { return "Authorization: Bearer " + string(id) }
