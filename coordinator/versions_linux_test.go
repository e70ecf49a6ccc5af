package coordinator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// relay stands at another home's socket, and passes calls on to a real coordinator. It answers the probe, and any route in lacks, as the version that it plays.
type relay struct {
	client *client.Client
	mu     sync.Mutex
	calls  []string
}

func (r running) relay(version *atomic.Int32, lacks ...protocol.Route) *relay {
	home := r.t.TempDir()
	must(r.t, os.Mkdir(string(protocol.Locate(home)), 0o755))
	listener, err := protocol.Locate(home).Listen()
	must(r.t, err)
	between := &relay{client: client.New(client.Options{Home: home, NoAutostart: true})}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "dibs"})
	proxy.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return r.folders.Run.Dial(ctx) }}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		between.mu.Lock()
		between.calls = append(between.calls, request.URL.Path)
		between.mu.Unlock()
		switch route := protocol.Route(request.URL.Path); {
		case route == protocol.RouteProbe:
			fmt.Fprintf(w, `{"protocol_version":%d}`, version.Load())
		case slices.Contains(lacks, route):
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprintf(w, `{"protocol_version":%d,"error":{"code":"UNKNOWN_ROUTE","message":"no such route"}}`, version.Load())
		default:
			proxy.ServeHTTP(w, request)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(func() { _ = server.Close() })
	return between
}

// heard lists the calls since it was last asked.
func (r *relay) heard() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls := strings.Join(r.calls, " ")
	r.calls = nil
	return calls
}

func speaking(version int32) *atomic.Int32 {
	var v atomic.Int32
	v.Store(version)
	return &v
}

// withQueuedJob has a job that exists already, and waits behind a hold. Until the test ends, nothing may be written.
func withQueuedJob(t *testing.T, before ...func(running)) (running, protocol.Job) {
	r := serveForTest(t, testConfig(t))
	r.hold()
	reply, err := r.client.Submit(t.Context(), protocol.Submit{Key: "k", Command: []string{"true"}, Dir: "/"})
	must(t, err)
	for _, step := range before {
		step(r)
	}
	r.await("the hold is vouched for", func(s protocol.Status) bool { return s.Cards[0].State == lease.CardHeld })
	revision := r.revision()
	t.Cleanup(func() {
		if after := r.revision(); after != revision {
			t.Errorf("the store went from revision %d to %d", revision, after)
		}
	})
	return r, reply.Job
}

func failsWith(t *testing.T, err error, code protocol.Code) {
	t.Helper()
	if !protocol.HasCode(err, code) {
		t.Errorf("got %v, want %s", err, code)
	}
}

func TestNewClientSendsAVersion6HelperNothingAfterTheProbe(t *testing.T) {
	r, job := withQueuedJob(t)
	old, ctx := r.relay(speaking(6)), t.Context()
	_, submit := old.client.Submit(ctx, protocol.Submit{Command: []string{"true"}, Dir: "/"})
	_, status := old.client.JobWithLogs(ctx, string(job.ID))
	_, cancel := old.client.Cancel(ctx, string(job.ID))
	_, hold := old.client.Hold(ctx, protocol.Want{})
	for _, err := range []error{submit, status, cancel, hold} {
		failsWith(t, err, protocol.ProtocolMismatch)
	}
	if calls := old.heard(); calls != "/probe /probe /probe /probe" {
		t.Errorf("it was sent %s", calls)
	}
}

func TestVersion6ClientIsToldAtTheProbeAndRefusedAfterIt(t *testing.T) {
	r, _ := withQueuedJob(t)
	if probe := r.post(protocol.RouteProbe, `{"protocol_version":6}`); probe.ProtocolVersion != 7 || probe.Error != nil {
		t.Errorf("the probe gives %+v", probe)
	}
	failsWith(t, r.post(protocol.RouteSubmit, `{"protocol_version":6,"key":"new","command":["true"],"dir":"/"}`).Error, protocol.IncompatibleProtocol)
	if ids, _ := r.spool().Unfinished(); len(ids) != 1 {
		t.Errorf("the spool has %v", ids)
	}
}

func TestVersion6RequestOnAnExistingJobIsRefusedAtTheEnvelope(t *testing.T) {
	r, job := withQueuedJob(t)
	named := fmt.Sprintf(`"job":%q`, job.ID)
	for route, fields := range map[protocol.Route]string{
		protocol.RouteJobStatus: named, protocol.RouteJobStatusLogs: named, protocol.RouteJobWait: named, protocol.RouteJobCancel: named,
		protocol.RouteJobLog:      named + `,"stream":"stdout"`,
		protocol.RouteAcquire:     fmt.Sprintf(`"id":%q,"kind":"reservation","for_ns":1`, job.ID),
		protocol.RouteSubmit:      `"key":"k","command":["true"],"dir":"/"`,
		protocol.RouteReportCheck: `"check":{"name":"unit","status":"pass"}`,
		protocol.RouteDrain:       `"box":"atlas"`,
	} {
		failsWith(t, r.post(route, `{"protocol_version":6,`+fields+"}").Error, protocol.IncompatibleProtocol)
	}
}

// storing puts a finished job into the store as these very bytes.
func storing(t *testing.T, id lease.HoldID, version int, checks string) func(running) {
	return func(r running) {
		record := store.JobRecord(lease.Job{Hold: lease.Hold{Request: lease.Request{ID: id}}, Ended: time.Unix(100, 0)})
		record.Value = fmt.Appendf(nil, `{"hold": {"id": %q, "kind": "job"%s}, "spec": {"protocol_version": %d}, "fingerprint": "as stored", "state": "succeeded", "ended": "1970-01-01T00:01:40Z"}`, id, checks, version)
		must(t, store.Import(t.Context(), r.conn().Client, func(yield func(store.Record, error) bool) { yield(record, nil) }))
	}
}

func TestStoredJobsAreReadAsTheyAreAndNotRewritten(t *testing.T) {
	r, _ := withQueuedJob(t, storing(t, "000000000006", 6, ""), storing(t, "000000000007", 7, `, "reported_checks": [{"name": "unit", "status": "pass"}]`))
	for id, want := range map[string]string{
		"000000000006": `"protocol_version":6,"request_fingerprint":"as stored"}`,
		"000000000007": `"protocol_version":7,"request_fingerprint":"as stored","reported_checks":[{"name":"unit","status":"pass"}]}`,
	} {
		reply, err := r.client.JobWithLogs(t.Context(), id)
		if must(t, err); !strings.HasSuffix(string(encode(reply.Job)), want) {
			t.Errorf("got %s, want it to end in %s", encode(reply.Job), want)
		}
	}
}

func TestUnfinishedVersion6JobIsNeverAdopted(t *testing.T) {
	c := testConfig(t)
	old := lease.Job{
		Hold: lease.Hold{Request: lease.Request{ID: protocol.KeyedJobID(peer.Self().Name, "k"), Kind: lease.JobKind, User: peer.Self(), Lane: peer.Self().Name}},
		Spec: lease.JobSpec{Version: 6, Key: "k", Command: []string{"true"}, Dir: "/"},
	}
	old.Fingerprint = protocol.Fingerprint(old)
	jobs, err := spool.Open(filepath.Join(c.Home, "data", "jobs"))
	must(t, errors.Join(err, jobs.Add(spool.Entry{Job: old, Here: true}, nil)))
	r := serveForTest(t, c)
	before := r.revision()

	_, err = r.client.Cancel(t.Context(), "k")
	failsWith(t, err, protocol.IncompatibleProtocol)
	_, err = r.client.Submit(t.Context(), protocol.Submit{Key: "k", Command: []string{"true"}, Dir: "/"})
	failsWith(t, err, protocol.IncompatibleProtocol)
	reply, err := r.client.Job(t.Context(), "k")
	if must(t, err); reply.Job.State != lease.Queued || reply.Job.Fingerprint != old.Fingerprint || !strings.Contains(reply.Job.Reason, "never adopted") || r.revision() != before {
		t.Errorf("it is %+v, and the store went from revision %d to %d", reply.Job, before, r.revision())
	}
}

func TestStatusWithLogsFallsBackOnlyOnAMatchingVersion(t *testing.T) {
	r, job := withQueuedJob(t)
	ask := func(through *relay, want string) error {
		t.Helper()
		reply, err := through.client.JobWithLogs(t.Context(), string(job.ID))
		if calls := through.heard(); calls != want || err == nil && (reply.Logs == nil || reply.Job.ID != job.ID) {
			t.Errorf("the calls were %s, want %s; they gave %+v", calls, want, reply)
		}
		return err
	}
	must(t, ask(r.relay(speaking(7)), "/probe /job/status-logs"))
	version := speaking(7)
	lacking := r.relay(version, protocol.RouteJobStatusLogs)
	must(t, ask(lacking, "/probe /job/status-logs /job/status /job/log /job/log"))
	// An old helper has taken its place since the probe.
	version.Store(6)
	failsWith(t, ask(lacking, "/job/status-logs"), protocol.ProtocolMismatch)
}
