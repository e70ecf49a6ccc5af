package frontends

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// web returns the address that dibs web has printed.
func web(b *harness.Box, flags ...string) (*harness.Process, string) {
	b.T.Helper()
	server := b.Start(append([]string{"web", "--listen", "127.0.0.1:0"}, flags...)...)
	b.Await("it has printed its address", func() bool { return strings.HasSuffix(server.Stdout(), "\n") })
	return server, strings.TrimSpace(server.Stdout())
}

type fetch struct{ method, address, host, bearer string }

func (f fetch) by(b *harness.Box, client *http.Client) (code int, body string) {
	b.T.Helper()
	request, err := http.NewRequestWithContext(b.T.Context(), cmp.Or(f.method, http.MethodGet), f.address, nil)
	harness.Must(b.T, err)
	if request.Host = f.host; f.bearer != "" {
		request.Header.Set("Authorization", "Bearer "+f.bearer)
	}
	response, err := client.Do(request)
	harness.Must(b.T, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	harness.Must(b.T, err)
	harness.Contains(b.T, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
	return response.StatusCode, string(data)
}

func TestPageOnLoopbackIsReadOnlyAndChecksTheHost(t *testing.T) {
	b := harness.NewBox(t)
	server, page := web(b)
	for f, want := range map[fetch]int{
		{address: page}: 200, {address: page, host: "localhost:8000"}: 200, {address: page, host: "[::1]"}: 200, {address: page + "timeline?period=week"}: 200,
		{address: page, host: "rebound.example"}: 403, {address: page + "metrics", host: "localhost.example"}: 403, {address: page + "events", host: "192.0.2.1"}: 403,
		{address: page, method: http.MethodPost}: 405, {address: page + "timeline?period=year"}: 400, {address: page + "parts.html"}: 404,
	} {
		if code, body := f.by(b, &http.Client{}); code != want {
			t.Errorf("%+v got %d, want %d: %s", f, code, want, body)
		}
	}
	b.Dibs(harness.ExitFailed, "web", "--listen", strings.Trim(page, "htp:/")).Says("in use", "--listen")
	b.Dibs(harness.ExitUsage, "web", "--listen", "7430").Says("HOST:PORT")
	b.With("DIBS_WEB_TOKEN=short").Dibs(harness.ExitUsage, "web").Says("web.token")
	b.Signal(server.Identity, syscall.SIGINT)
	server.Exits(0)
}

func TestPageThatOthersCanReachNeedsAToken(t *testing.T) {
	b := harness.NewBox(t)
	_, printed := web(b, "--allow-host", "gpus.example")
	needsToken(b, printed, "GPUs.example:443")
	_, printed = web(b.With("DIBS_WEB_TOKEN=a+token/of=my~own"))
	harness.Contains(t, printed, url.QueryEscape("a+token/of=my~own"))
	needsToken(b, printed, "")
}

func needsToken(b *harness.Box, printed, host string) {
	b.T.Helper()
	address, err := url.Parse(printed)
	harness.Must(b.T, err)
	page, token := "http://"+address.Host+"/", address.Query().Get("token")
	for f, want := range map[fetch]int{
		{address: page}: 401, {address: page + "events"}: 401, {address: page + "metrics", bearer: token + "x"}: 401, {address: page + "?token="}: 401,
		{address: page + "metrics", bearer: token, host: host}: 200, {address: printed, host: "rebound.example"}: 403,
	} {
		if code, body := f.by(b, &http.Client{}); code != want {
			b.T.Errorf("%+v got %d, want %d: %s", f, code, want, body)
		}
	}
	jar, err := cookiejar.New(nil)
	harness.Must(b.T, err)
	for _, address := range []string{printed, page + "dibs.js"} {
		code, _ := fetch{address: address}.by(b, &http.Client{Jar: jar})
		harness.Equal(b.T, "a browser's answer from "+address, code, 200)
	}
}

func TestMetricsHaveAllThatTheAlertsAskFor(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t)
	atlas.Hold("first")
	atlas.Enqueue("second")
	cray.Hold("silent")
	cray.Crash()
	_, page := web(atlas)
	var metrics string
	scrape := func(want string) {
		atlas.Await("the metrics have "+want, func() bool {
			_, metrics = fetch{address: page + "metrics"}.by(atlas, &http.Client{})
			return strings.Contains(metrics, "\n"+want+"\n")
		})
	}
	scrape(`dibs_card_holders{box="cray",card="cray/0",verdict="undecidable"} 1`)
	scrape("dibs_store_survivable_failures 0")
	harness.Contains(t, metrics, `dibs_card_state{box="atlas",card="atlas/0",state="held"} 1`, `dibs_card_state{box="borg",card="borg/0",state="free"} 1`,
		`dibs_box_state{box="cray",state="silent"} 1`, `dibs_queue_length{box="atlas"} 1`, "dibs_recent_grants 2", `dibs_recent_wait_seconds{statistic="p95"}`, "dibs_store_up 1")
	rules, err := os.ReadFile("../../../../deploy/alerts.yaml")
	harness.Must(t, err)
	for _, name := range regexp.MustCompile(`dibs_\w+`).FindAllString(string(rules), -1) {
		harness.Contains(t, metrics, "# TYPE "+name+" gauge")
	}
	borg.Crash()
	scrape("dibs_store_up 0")
	atlas.Crash()
	scrape("dibs_coordinator_up 0")
}

func TestPageHasOneRowForAnArray(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	array := b.SubmitLine("job "+b.Jobs+" task{task}", "--array", "1-500")
	_, address := web(b)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+"events", nil)
	harness.Must(t, err)
	response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
	harness.Must(t, err)
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	shows := func(counts string) (event string) {
		for !strings.Contains(event, counts) {
			event, err = events.ReadString('\n')
			harness.Must(t, err)
		}
		return event
	}
	harness.Equal(t, "the rows of queued tasks", strings.Count(shows("500 queued"), array+"."), 0)
	b.End("first")
	harness.Equal(t, "the rows of queued tasks", strings.Count(shows("499 queued, 1 running"), array+".2"), 0)
}
