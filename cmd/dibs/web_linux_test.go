package main

import (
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
)

// web returns the address that dibs web has printed.
func (b *box) web(flags ...string) (*process, string) {
	b.t.Helper()
	server := b.start(append([]string{"web", "--listen", "127.0.0.1:0"}, flags...)...)
	b.await("it has printed its address", func() bool { return strings.HasSuffix(server.stdout(), "\n") })
	return server, strings.TrimSpace(server.stdout())
}

type fetch struct{ method, address, host, bearer string }

func (f fetch) by(b *box, client *http.Client) (code int, body string) {
	b.t.Helper()
	request, err := http.NewRequestWithContext(b.t.Context(), cmp.Or(f.method, http.MethodGet), f.address, nil)
	must(b.t, err)
	if request.Host = f.host; f.bearer != "" {
		request.Header.Set("Authorization", "Bearer "+f.bearer)
	}
	response, err := client.Do(request)
	must(b.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	must(b.t, err)
	contains(b.t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
	return response.StatusCode, string(data)
}

func TestPageOnLoopbackIsReadOnlyAndChecksTheHost(t *testing.T) {
	b := newBox(t)
	server, page := b.web()
	for f, want := range map[fetch]int{
		{address: page}: 200, {address: page, host: "localhost:8000"}: 200, {address: page, host: "[::1]"}: 200, {address: page + "timeline?period=week"}: 200,
		{address: page, host: "rebound.example"}: 403, {address: page + "metrics", host: "localhost.example"}: 403, {address: page + "events", host: "192.0.2.1"}: 403,
		{address: page, method: http.MethodPost}: 405, {address: page + "timeline?period=year"}: 400, {address: page + "parts.html"}: 404,
	} {
		if code, body := f.by(b, &http.Client{}); code != want {
			t.Errorf("%+v got %d, want %d: %s", f, code, want, body)
		}
	}
	b.dibs(exitFailed, "web", "--listen", strings.Trim(page, "htp:/")).says("in use", "--listen")
	b.dibs(exitUsage, "web", "--listen", "7430").says("HOST:PORT")
	b.with("DIBS_WEB_TOKEN=short").dibs(exitUsage, "web").says("web.token")
	b.signal(server.identity, syscall.SIGINT)
	server.exits(0)
}

func TestPageThatOthersCanReachNeedsAToken(t *testing.T) {
	b := newBox(t)
	_, printed := b.web("--allow-host", "gpus.example")
	b.needsToken(printed, "GPUs.example:443")
	_, printed = b.with("DIBS_WEB_TOKEN=a+token/of=my~own").web()
	contains(t, printed, url.QueryEscape("a+token/of=my~own"))
	b.needsToken(printed, "")
}

func (b *box) needsToken(printed, host string) {
	b.t.Helper()
	address, err := url.Parse(printed)
	must(b.t, err)
	page, token := "http://"+address.Host+"/", address.Query().Get("token")
	for f, want := range map[fetch]int{
		{address: page}: 401, {address: page + "events"}: 401, {address: page + "metrics", bearer: token + "x"}: 401, {address: page + "?token="}: 401,
		{address: page + "metrics", bearer: token, host: host}: 200, {address: printed, host: "rebound.example"}: 403,
	} {
		if code, body := f.by(b, &http.Client{}); code != want {
			b.t.Errorf("%+v got %d, want %d: %s", f, code, want, body)
		}
	}
	jar, err := cookiejar.New(nil)
	must(b.t, err)
	for _, address := range []string{printed, page + "dibs.js"} {
		code, _ := fetch{address: address}.by(b, &http.Client{Jar: jar})
		equal(b.t, "a browser's answer from "+address, code, 200)
	}
}

func TestMetricsHaveAllThatTheAlertsAskFor(t *testing.T) {
	atlas, borg, cray := newLab(t)
	atlas.hold("first")
	atlas.enqueue("second")
	cray.hold("silent")
	cray.crash()
	_, page := atlas.web()
	var metrics string
	scrape := func(want string) {
		atlas.await("the metrics have "+want, func() bool {
			_, metrics = fetch{address: page + "metrics"}.by(atlas, &http.Client{})
			return strings.Contains(metrics, "\n"+want+"\n")
		})
	}
	scrape(`dibs_card_holders{box="cray",card="cray/0",verdict="undecidable"} 1`)
	scrape("dibs_store_survivable_failures 0")
	contains(t, metrics, `dibs_card_state{box="atlas",card="atlas/0",state="held"} 1`, `dibs_card_state{box="borg",card="borg/0",state="free"} 1`,
		`dibs_box_state{box="cray",state="silent"} 1`, `dibs_queue_length{box="atlas"} 1`, "dibs_recent_grants 2", `dibs_recent_wait_seconds{statistic="p95"}`, "dibs_store_up 1")
	rules, err := os.ReadFile("../../deploy/alerts.yaml")
	must(t, err)
	for _, name := range regexp.MustCompile(`dibs_\w+`).FindAllString(string(rules), -1) {
		contains(t, metrics, "# TYPE "+name+" gauge")
	}
	borg.crash()
	scrape("dibs_store_up 0")
	atlas.crash()
	scrape("dibs_coordinator_up 0")
}
