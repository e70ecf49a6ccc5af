package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// receiver notes each event that is posted, and then answers with the status that answer gives for that call.
type receiver struct {
	setting string
	mu      sync.Mutex
	events  []protocol.Event
}

func newReceiver(t *testing.T, answer func(call int, r *http.Request) int) *receiver {
	rec := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event protocol.Event
		if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
			return // its coordinator was killed
		}
		rec.mu.Lock()
		rec.events = append(rec.events, event)
		call := len(rec.events)
		rec.mu.Unlock()
		w.WriteHeader(answer(call, r))
	}))
	t.Cleanup(server.Close)
	rec.setting = "DIBS_WEBHOOK_URL=" + server.URL + "/hunter2"
	return rec
}

func (rec *receiver) await(b *box, kind protocol.EventKind, n int) (events []protocol.Event) {
	b.t.Helper()
	b.await(fmt.Sprint(n, " events of ", kind, " have come"), func() bool {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		events = slices.DeleteFunc(slices.Clone(rec.events), func(e protocol.Event) bool { return e.Kind != kind })
		return len(events) >= n
	})
	equal(b.t, "the number of events", len(events), n)
	return events
}

func TestWebhookHearsOfJobsConflictsAndUndecidableCards(t *testing.T) {
	rec := newReceiver(t, func(call int, _ *http.Request) int {
		if call == 1 {
			return http.StatusBadGateway
		}
		return http.StatusNoContent
	})
	b := newBox(t, rec.setting)
	id := strings.TrimSpace(b.dibs(0, "submit", "--lane", "<!channel>\x1b", "--", "sh", "-c", "dibs report-check --name unit --status fail; exit 3", "password").stdout())
	tries := rec.await(b, protocol.JobFinished, 2)
	job := tries[1].Job
	equal(t, "the second try", fmt.Sprintln(tries[1].ID == tries[0].ID, job.ID, job.State, *job.ExitCode, len(job.Checks), job.Command), "true "+id+" failed 3 1 []\n")
	contains(t, tries[1].Text, `lane &lt;!channel&gt;\x1b`, "exited with code 3; it reported unit: fail")

	b.dibs(0, "legacy", "import", "gpu.lock")
	b.hold("first")
	b.write("gpu.lock", "lane=harness\n")
	contains(t, rec.await(b, protocol.Conflict, 1)[0].Text, "atlas/0", "in conflict", "harness")
	equal(t, "the verdict", rec.await(b, protocol.CardUndecidable, 1)[0].Card.Holders[1].Verdict, lease.Undecidable)
	rec.await(b, protocol.Conflict, 1)
}

func TestWebhookGoesThroughTheProxy(t *testing.T) {
	hosts := make(chan string, 1)
	proxy := newReceiver(t, func(_ int, r *http.Request) int { hosts <- r.URL.Host; return http.StatusOK })
	address := strings.TrimSuffix(strings.TrimPrefix(proxy.setting, "DIBS_WEBHOOK_URL="), "/hunter2")
	b := newBox(t, "http_proxy="+address, "DIBS_WEBHOOK_URL=http://hooks.invalid/hunter2")
	equal(t, "a job's own proxy settings", b.output(`echo "$http_proxy [$NO_PROXY]"`), address+" []\n")
	proxy.await(b, protocol.JobFinished, 1)
	equal(t, "the host", <-hosts, "hooks.invalid")
}

func TestWebhookThatNeverAnswersDelaysNoGrant(t *testing.T) {
	rec := newReceiver(t, func(_ int, r *http.Request) int { <-r.Context().Done(); return http.StatusOK })
	b := newBox(t, rec.setting)
	b.end("first", "second", "third")
	b.submit("first")
	rec.await(b, protocol.JobFinished, 1)
	b.submit("second")
	b.submit("third")
	b.dibs(0, "wait", "third")
	b.dibs(0, "stop")
	for _, event := range rec.events {
		equal(t, "the one job that it has heard of", event.Job.Lane, "first")
	}
}

func TestWebhookThatRefusesIsReportedWithoutItsURL(t *testing.T) {
	b := newBox(t, newReceiver(t, func(int, *http.Request) int { return http.StatusNotFound }).setting)
	b.dibs(0, "submit", "--", "true")
	b.await("doctor tells", func() bool { return strings.Contains(b.dibs(0, "doctor").stdout(), "answered 404") })
	equal(t, "that the URL shows", strings.Contains(b.dibs(0, "doctor", "--json").stdout()+b.read("home/logs/coordinator.log"), "hunter2"), false)
}

func TestWebhookHearsOfASilentBoxFromOneOther(t *testing.T) {
	rec := newReceiver(t, func(int, *http.Request) int { return http.StatusOK })
	// Only cray's lease can lapse, however busy the machine is.
	atlas, borg := newPair(t, rec.setting, "DIBS_LEASE_TTL=1h")
	cray := atlas.sibling("cray", labTTL).join(borg)
	for _, b := range []*box{atlas, borg, cray} {
		b.awaitRoles("atlas:voter borg:voter cray:voter")
	}
	cray.hold("first")
	cray.crash()
	event := rec.await(atlas, protocol.CardUndecidable, 1)[0]
	contains(t, event.Text, "cray/0", "lane first", "cray is silent")
	// Both have had the time to send it once their own jobs' events are in.
	for _, b := range []*box{atlas, borg} {
		b.dibs(0, "submit", "--", "sleep", "1.5")
	}
	rec.await(atlas, protocol.JobFinished, 2)
	equal(t, "the last event", rec.await(atlas, protocol.CardUndecidable, 1)[0].ID, event.ID)
}
