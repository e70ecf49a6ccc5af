package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// running is a real coordinator in this process, so that a test can reach its etcd.
type running struct {
	*coordinator
	t      testing.TB
	client *client.Client
	halt   func()
}

func testConfig(t *testing.T) config.Config {
	t.Helper()
	t.Parallel()
	return config.Config{Home: t.TempDir(), Box: "atlas", Cards: 1, LeaseTTL: time.Hour, QueueLimit: 100, KeepHistory: 100, StoreQuota: config.GiB}
}

func serveForTest(t testing.TB, c config.Config) running {
	t.Helper()
	ready, done := make(chan struct{}), make(chan struct{})
	d, err := occupy(t.Context(), Options{Config: c, Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: c.LogLevel})), Ready: func() { close(ready) }})
	must(t, err)
	go func() {
		defer close(done)
		if err := d.serve(); err != nil {
			t.Error(err)
		}
	}()
	r := running{coordinator: d, t: t, client: client.New(client.Options{Home: c.Home, NoAutostart: true})}
	r.halt = func() { d.Box.Stop(state.ErrStopped); <-done }
	t.Cleanup(r.halt)
	select {
	case <-ready:
	case <-done:
		t.FailNow()
	}
	return r
}

func (r running) conn() (conn *lab.Conn) {
	r.t.Helper()
	must(r.t, r.Box.Do(r.Box.Life, func(tx *state.Tx) error {
		conn = tx.Conn()
		return nil
	}))
	return conn
}

// pass has the engine run one, and waits for it.
func (r running) pass() {
	r.t.Helper()
	must(r.t, r.Box.Observe(r.t.Context(), func(*state.View) error { return nil }))
}

func (r running) spool() spool.Spool {
	r.t.Helper()
	files, err := spool.Open(r.folders.Jobs())
	must(r.t, err)
	return files
}

func (r running) await(what string, condition func(protocol.Status) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		status, err := r.client.Status(r.t.Context())
		if must(r.t, err); condition(status) {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s: %+v", what, status)
		}
	}
}

func (r running) hold() *client.Hold {
	r.t.Helper()
	h, err := r.client.Hold(r.t.Context(), protocol.Want{Lane: "first"})
	must(r.t, err)
	r.t.Cleanup(func() { _ = h.Release(context.Background()) })
	return h
}

func (r running) enqueue(ctx context.Context) <-chan error {
	r.t.Helper()
	queued, result := state.NewBell(), make(chan error, 1)
	go func() {
		_, err := r.client.Acquire(ctx, protocol.Acquire{Want: protocol.Want{Lane: "next"}, Kind: lease.Reservation, Self: true}, func(protocol.Waiting) { queued.Ring() })
		result <- err
	}()
	select {
	case <-queued:
	case err := <-result:
		r.t.Fatalf("it did not wait: %v", err)
	}
	return result
}

func TestRevokingEveryLeaseFreesNothing(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	first := r.hold()
	next := r.enqueue(t.Context())
	for range 3 {
		leases, err := r.conn().Client.Leases(t.Context())
		if must(t, err); len(leases.Leases) == 0 {
			t.Fatal("there is no lease to revoke")
		}
		for _, l := range leases.Leases {
			_, err := r.conn().Client.Revoke(t.Context(), l.ID)
			must(t, err)
		}
		r.await("the hold is vouched for again", func(s protocol.Status) bool {
			if s.Cards[0].Holders[0].Hold != first.ID || len(s.Queue) != 1 {
				t.Fatalf("the card changed hands: %+v", s)
			}
			vouch, err := r.conn().Client.Get(t.Context(), "/dibs/live/vouch/"+string(first.ID))
			return err == nil && vouch.Count == 1 && s.Cards[0].State == lease.CardHeld
		})
	}
	must(t, first.Release(t.Context()))
	must(t, <-next)
}

func TestFullStoreClearsItsOwnAlarm(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart ", restart), func(t *testing.T) {
			c := testConfig(t)
			c.StoreQuota = 4 * config.MiB
			r := serveForTest(t, c)
			first, next := r.hold(), r.enqueue(t.Context())
			// Old revisions of one key fill the quota.
			var err error
			for err == nil {
				if _, err = r.conn().Client.Put(t.Context(), "/filler", strings.Repeat("x", 1<<19)); err == nil {
					err = r.conn().Options.Defragment() // flushes, so that the size is seen to grow
				}
			}
			if !errors.Is(err, rpctypes.ErrNoSpace) {
				t.Fatal(err)
			}
			if restart {
				r.halt()
				r = serveForTest(t, c)
			}
			must(t, first.Release(t.Context()))
			must(t, <-next)
			alarms, err := r.conn().Client.AlarmList(t.Context())
			if must(t, err); len(alarms.Alarms) > 0 {
				t.Fatalf("alarms remain: %v", alarms.Alarms)
			}
		})
	}
}

func (r running) post(route protocol.Route, body string) protocol.Failure {
	r.t.Helper()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return r.folders.Run.Dial(ctx) }}
	response, err := (&http.Client{Transport: transport}).Post("http://dibs"+string(route), "application/json", strings.NewReader(body))
	must(r.t, err)
	defer response.Body.Close()
	var reply protocol.Failure
	must(r.t, json.NewDecoder(response.Body).Decode(&reply))
	return reply
}

func (r running) revision() int64 {
	r.t.Helper()
	found, err := r.conn().Client.Get(r.Box.Life, "/")
	must(r.t, err)
	return found.Header.Revision
}

func TestFreeCardAndHandOffEachCostOneTransaction(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	must(t, r.hold().Release(t.Context()))
	cost := func(what string, act func()) {
		t.Helper()
		before := r.revision()
		act()
		if r.await("the box is at rest", func(s protocol.Status) bool { return s.Cards[0].State == lease.CardHeld }); r.revision() != before+1 {
			t.Errorf("%s took %d transactions", what, r.revision()-before)
		}
	}
	var first *client.Hold
	cost("a free card", func() { first = r.hold() })
	next := r.enqueue(t.Context())
	cost("a hand-off", func() { must(t, errors.Join(first.Release(t.Context()), <-next)) })
}

func TestBadRequestIsRefusedBeforeAnyWrite(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	before := r.revision()
	const reservation = `"id":"0123456789ab","kind":"reservation","for_ns":1000000000000`
	refuses := func(route protocol.Route, body string, want protocol.Code) {
		t.Helper()
		if reply := r.post(route, body); reply.ProtocolVersion != 7 || reply.Error == nil || reply.Error.Code != want {
			t.Errorf("%s %.80s gives %+v, want %s", route, body, reply.Error, want)
		}
	}
	for _, route := range []protocol.Route{
		protocol.RouteAcquire, protocol.RouteWithdraw, protocol.RouteFollow, protocol.RouteRelease, protocol.RouteExtend,
		protocol.RouteCheck, protocol.RouteStatus, protocol.RouteHistory, protocol.RouteDoctor, "/of-another-version",
	} {
		for _, version := range []string{`"protocol_version":6,`, `"protocol_version":8,`, `"protocol_version":"7",`, ""} {
			refuses(route, "{"+version+reservation+"}", protocol.IncompatibleProtocol)
		}
	}
	refuses("/unknown", `{"protocol_version":7}`, protocol.UnknownRoute)
	refuses(protocol.RouteAcquire, `{"protocol_version":7,`, protocol.InvalidRequest)
	for _, flaw := range []string{
		`"id":"../../etc/x"`, `"kind":"job"`, `"for_ns":-1`, `"self":true`, `"count":-1`, `"mem":8`,
		`"note":"` + strings.Repeat("x", protocol.LongestNote+1) + `"`, `"box":"` + strings.Repeat("x", protocol.LargestBody) + `"`,
	} {
		refuses(protocol.RouteAcquire, `{"protocol_version":7,`+reservation+","+flaw+"}", protocol.InvalidRequest)
	}
	if after := r.revision(); after != before {
		t.Errorf("the store went from revision %d to %d", before, after)
	}

	// The same request is good in the right version, and harmless to repeat.
	for range 2 {
		if reply := r.post(protocol.RouteAcquire, `{"protocol_version":7,`+reservation+"}"); reply.Error != nil {
			t.Fatal(reply.Error)
		}
	}
	if reply := r.post(protocol.RouteStop, `{"protocol_version":6}`); reply.Error != nil {
		t.Fatal(reply.Error)
	}
	<-r.Box.Life.Done()
}

func TestHoldsContextEndsWithTheHoldAndNotWithTheCoordinator(t *testing.T) {
	c := testConfig(t)
	r := serveForTest(t, c)
	h := r.hold()
	r.halt()
	r = serveForTest(t, c)
	r.await("the hold is back", func(s protocol.Status) bool { return s.Cards[0].State == lease.CardHeld })
	must(t, h.Context().Err())

	_, err := r.client.Release(t.Context(), protocol.Release{Hold: string(h.ID), Force: true, Reason: "needed for the demo"})
	must(t, err)
	<-h.Context().Done()
	if cause := context.Cause(h.Context()); !strings.Contains(cause.Error(), "needed for the demo") {
		t.Fatalf("the cause is %v", cause)
	}
}

func TestCancelledWaitLeavesNothing(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	r.hold()
	ctx, cancel := context.WithCancel(t.Context())
	result := r.enqueue(ctx)
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	status, err := r.client.Status(t.Context())
	if must(t, err); len(status.Queue) > 0 {
		t.Fatalf("the queue is %+v", status.Queue)
	}
}

// The test writes to the store behind the daemon's back, which is all that it sees of a write that timed out and then committed.
func TestWriteThatCommittedUnseenIsActedOn(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	first := r.hold()
	next := r.enqueue(t.Context())
	must(t, r.Box.Do(t.Context(), func(tx *state.Tx) error {
		return tx.Write(func(c *store.Change) {
			c.End(lease.Ending{Hold: tx.Claims[first.ID], At: time.Now(), How: lease.Released})
			for _, request := range tx.Requests {
				c.Grant(lease.Hold{Request: request, Cards: first.Cards}, lease.Alive.Because("seen"))
			}
		})
	}))
	must(t, <-next)
	<-first.Context().Done()
}
