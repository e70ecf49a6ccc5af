package frontends

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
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

func (rec *receiver) await(b *harness.Box, kind protocol.EventKind, n int) (events []protocol.Event) {
	b.T.Helper()
	b.Await(fmt.Sprint(n, " events of ", kind, " have come"), func() bool {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		events = slices.DeleteFunc(slices.Clone(rec.events), func(e protocol.Event) bool { return e.Kind != kind })
		return len(events) >= n
	})
	harness.Equal(b.T, "the number of events", len(events), n)
	return events
}

func TestWebhookHearsOfJobsConflictsAndUndecidableCards(t *testing.T) {
	rec := newReceiver(t, func(call int, _ *http.Request) int {
		if call == 1 {
			return http.StatusBadGateway
		}
		return http.StatusNoContent
	})
	b := harness.NewBox(t, rec.setting)
	id := strings.TrimSpace(b.Dibs(0, "submit", "--lane", "<!channel>\x1b", "--", "sh", "-c", "dibs report-check --name unit --status fail; exit 3", "password").Stdout())
	tries := rec.await(b, protocol.JobFinished, 2)
	job := tries[1].Job
	harness.Equal(t, "the second try", fmt.Sprintln(tries[1].ID == tries[0].ID, job.ID, job.State, *job.ExitCode, len(job.Checks), job.Command), "true "+id+" failed 3 1 []\n")
	harness.Contains(t, tries[1].Text, `lane &lt;!channel&gt;\x1b`, "exited with code 3; it reported unit: fail")

	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Hold("first")
	b.Write("gpu.lock", "lane=harness\n")
	harness.Contains(t, rec.await(b, protocol.Conflict, 1)[0].Text, "atlas/0", "in conflict", "harness")
	harness.Equal(t, "the verdict", rec.await(b, protocol.CardUndecidable, 1)[0].Card.Holders[1].Verdict, lease.Undecidable)
	rec.await(b, protocol.Conflict, 1)
}

func TestWebhookGoesThroughTheProxy(t *testing.T) {
	hosts := make(chan string, 1)
	proxy := newReceiver(t, func(_ int, r *http.Request) int { hosts <- r.URL.Host; return http.StatusOK })
	address := strings.TrimSuffix(strings.TrimPrefix(proxy.setting, "DIBS_WEBHOOK_URL="), "/hunter2")
	b := harness.NewBox(t, "http_proxy="+address, "DIBS_WEBHOOK_URL=http://hooks.invalid/hunter2")
	harness.Equal(t, "a job's own proxy settings", b.Output(`echo "$http_proxy [$NO_PROXY]"`), address+" []\n")
	proxy.await(b, protocol.JobFinished, 1)
	harness.Equal(t, "the host", <-hosts, "hooks.invalid")
}

func TestWebhookThatNeverAnswersDelaysNoGrant(t *testing.T) {
	rec := newReceiver(t, func(_ int, r *http.Request) int { <-r.Context().Done(); return http.StatusOK })
	b := harness.NewBox(t, rec.setting)
	b.End("first", "second", "third")
	b.Submit("first")
	rec.await(b, protocol.JobFinished, 1)
	b.Submit("second")
	b.Submit("third")
	b.Dibs(0, "wait", "third")
	b.Dibs(0, "stop")
	for _, event := range rec.events {
		harness.Equal(t, "the one job that it has heard of", event.Job.Lane, "first")
	}
}

func TestWebhookThatRefusesIsReportedWithoutItsURL(t *testing.T) {
	b := harness.NewBox(t, newReceiver(t, func(int, *http.Request) int { return http.StatusNotFound }).setting)
	b.Dibs(0, "submit", "--", "true")
	b.Await("doctor tells", func() bool { return strings.Contains(b.Dibs(0, "doctor").Stdout(), "answered 404") })
	harness.Equal(t, "that the URL shows", strings.Contains(b.Dibs(0, "doctor", "--json").Stdout()+b.Read("home/logs/coordinator.log"), "hunter2"), false)
}

func TestWebhookHearsOfASilentBoxFromOneOther(t *testing.T) {
	rec := newReceiver(t, func(int, *http.Request) int { return http.StatusOK })
	// Only cray's lease can lapse, however busy the machine is.
	atlas, borg := harness.NewPair(t, rec.setting, "DIBS_LEASE_TTL=1h")
	cray := atlas.Sibling("cray", harness.LabTTL).Join(borg)
	for _, b := range []*harness.Box{atlas, borg, cray} {
		b.AwaitRoles("atlas:voter borg:voter cray:voter")
	}
	cray.Hold("first")
	cray.Crash()
	event := rec.await(atlas, protocol.CardUndecidable, 1)[0]
	harness.Contains(t, event.Text, "cray/0", "lane first", "cray is silent")
	// Both have had the time to send it once their own jobs' events are in.
	for _, b := range []*harness.Box{atlas, borg} {
		b.Dibs(0, "submit", "--", "sleep", "1.5")
	}
	rec.await(atlas, protocol.JobFinished, 2)
	harness.Equal(t, "the last event", rec.await(atlas, protocol.CardUndecidable, 1)[0].ID, event.ID)
}

func TestWebhookPostsOnceForAnArray(t *testing.T) {
	rec := newReceiver(t, func(int, *http.Request) int { return http.StatusNoContent })
	b := harness.NewBox(t, rec.setting)
	array := b.SubmitLine("test {task} != 3", "--array", "1-5")
	last := b.SubmitLine("true", "--after-end", array)
	events := rec.await(b, protocol.JobFinished, 2)
	harness.Equal(t, "the events", fmt.Sprintln(events[0].Job.ID, events[0].Job.Counts, events[1].Job.ID), array+" 4 succeeded, 1 failed "+last+"\n")
}

func TestWebhookHearsOnceThatAReservationsDeadlineIsNear(t *testing.T) {
	rec := newReceiver(t, func(int, *http.Request) int { return http.StatusNoContent })
	b := harness.NewBox(t, rec.setting)
	hold := b.Reserve("--for", "6s")
	event := rec.await(b, protocol.Reminder, 1)[0]
	harness.Equal(t, "the event's hold", string(event.Holder.Hold), hold)
	b.Dibs(0, "run", "--lane", "next", "--", "true")
	rec.await(b, protocol.Reminder, 1)
}
