package memetcd_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
)

func equal[Value comparable](t *testing.T, got, want Value) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func put(t *testing.T, c *memetcd.Conn, key string, options ...clientv3.OpOption) {
	t.Helper()
	_, err := c.Put(t.Context(), key, "", options...)
	must(t, err)
}

// next describes what a watch has to read at this moment.
func next(watch clientv3.WatchChan) string {
	select {
	case response, open := <-watch:
		if !open {
			return "closed"
		}
		if response.Err() != nil {
			return response.Err().Error()
		}
		var events []string
		for _, event := range response.Events {
			events = append(events, fmt.Sprintf("%v %s %d", event.Type, event.Kv.Key, event.Kv.ModRevision))
		}
		return strings.Join(events, ", ")
	default:
		return "nothing"
	}
}

func TestTransactionHasAtMost128Operations(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		var checks []clientv3.Cmp
		var puts []clientv3.Op
		for i := range 129 {
			checks = append(checks, clientv3.Compare(clientv3.Version(fmt.Sprint(i)), "=", 0))
			puts = append(puts, clientv3.OpPut(fmt.Sprint(i), ""))
		}
		_, err := etcd.Txn(t.Context()).If(checks[:128]...).Then(puts[:128]...).Else(puts[:128]...).Commit()
		must(t, err)
		for _, txn := range []clientv3.Op{
			clientv3.OpTxn(checks, nil, nil),
			clientv3.OpTxn(nil, puts, nil),
			clientv3.OpTxn(nil, nil, puts),
			clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpTxn(nil, puts[:128], nil)}, nil),
		} {
			_, err := etcd.Do(t.Context(), txn)
			fails(t, err, rpctypes.ErrTooManyOps)
		}
	})
}

func TestOptionThatIsLackingIsRefused(t *testing.T) {
	c := connect(t, memetcd.New(), memetcd.Options{})
	_, err := c.Get(t.Context(), "a", clientv3.WithLastRev()...)
	if err == nil {
		t.Fatal("a sort was ignored")
	}
}

func TestCallIsToldOfEachRequest(t *testing.T) {
	server := memetcd.New()
	var told []string
	c := connect(t, server, memetcd.Options{Call: func(_ context.Context, what string, writes bool, apply func()) error {
		server.Expire() // it needs the mutex
		told = append(told, fmt.Sprint(what, " ", writes))
		apply()
		return nil
	}})
	get := []clientv3.Op{clientv3.OpGet("a")}
	nested := []clientv3.Op{clientv3.OpTxn(nil, nil, []clientv3.Op{clientv3.OpDelete("a")})}
	for _, op := range []clientv3.Op{
		clientv3.OpPut("a", ""), get[0], clientv3.OpTxn(nil, get, get), clientv3.OpTxn(nil, get, nested),
	} {
		_, err := c.Do(t.Context(), op)
		must(t, err)
	}
	granted, err := c.Grant(t.Context(), 3600)
	must(t, err)
	_, err = c.KeepAliveOnce(t.Context(), granted.ID)
	must(t, err)
	equal(t, strings.Join(told, ", "), "put true, get false, txn false, txn true, grant true, renew true")
}

func TestWriteCommitsUnseenAfterItsClientHasGone(t *testing.T) {
	server := memetcd.New()
	watch := connect(t, server, memetcd.Options{}).Watch(t.Context(), "a")
	lost := errors.New("lost")
	var late func()
	c := connect(t, server, memetcd.Options{Call: func(_ context.Context, _ string, _ bool, apply func()) error {
		late = apply
		return lost
	}})
	_, err := c.Put(t.Context(), "a", "")
	fails(t, err, lost)
	c.Close()
	equal(t, next(watch), "nothing")
	late()
	equal(t, next(watch), "PUT a 2")
}

func TestHeldEventsWaitForTheirOwnClientsDeliver(t *testing.T) {
	server := memetcd.New()
	one := connect(t, server, memetcd.Options{HoldEvents: true})
	other := connect(t, server, memetcd.Options{HoldEvents: true})
	put(t, one, "a/1")
	replaying := one.Watch(t.Context(), "a/", clientv3.WithPrefix(), clientv3.WithRev(2))
	waiting := other.Watch(t.Context(), "a/", clientv3.WithPrefix())
	put(t, one, "b")
	equal(t, other.Pending(), false)

	put(t, one, "a/2")
	equal(t, one.Pending(), true)
	equal(t, next(replaying), "nothing")
	one.Deliver()
	equal(t, next(replaying), "PUT a/1 2, PUT a/2 4")
	equal(t, one.Pending(), false)
	equal(t, next(waiting), "nothing")

	other.Deliver()
	put(t, one, "a/3")
	other.Deliver()
	equal(t, next(waiting), "PUT a/2 4, PUT a/3 5")
}

func TestWatchFromACompactedRevisionFails(t *testing.T) {
	c := connect(t, memetcd.New(), memetcd.Options{HoldEvents: true})
	put(t, c, "a")
	put(t, c, "a")
	_, err := c.Compact(t.Context(), 3)
	must(t, err)
	late, timely := c.Watch(t.Context(), "a", clientv3.WithRev(2)), c.Watch(t.Context(), "a", clientv3.WithRev(3))
	c.Deliver()
	equal(t, next(late), rpctypes.ErrCompacted.Error())
	equal(t, next(late), "closed")
	equal(t, next(timely), "PUT a 3")
}

func TestWatchEndsWithItsContextOrItsClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, memetcd.New(), memetcd.Options{HoldEvents: true})
		ctx, cancel := context.WithCancel(t.Context())
		cancelled, other := c.Watch(ctx, "a"), c.Watch(t.Context(), "b")
		put(t, c, "a")
		cancel()
		equal(t, c.Pending(), false)
		synctest.Wait()
		equal(t, next(cancelled), "closed")
		equal(t, next(other), "nothing")

		c.Close()
		c.Close()
		equal(t, next(other), "closed")
		equal(t, next(c.Watch(t.Context(), "a")), "closed")
		fails(t, c.Ctx().Err(), context.Canceled)
		_, err := c.Put(t.Context(), "a", "")
		fails(t, err, context.Canceled)
	})
}

func TestLeasesExpireByTheClockInOneRevisionEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := memetcd.New()
		c := connect(t, server, memetcd.Options{})
		leased := func(keys ...string) clientv3.LeaseID {
			granted, err := c.Grant(t.Context(), 10)
			must(t, err)
			for _, key := range keys {
				put(t, c, key, clientv3.WithLease(granted.ID))
			}
			return granted.ID
		}
		renewed := leased("d")
		leased("b", "a", "kept")
		leased("c")
		put(t, c, "kept")
		watch := c.Watch(t.Context(), "", clientv3.WithPrefix())

		time.Sleep(9 * time.Second)
		equal(t, server.Expire(), false)
		_, err := c.KeepAliveOnce(t.Context(), renewed)
		must(t, err)
		time.Sleep(time.Second)
		equal(t, server.Expire(), true)
		equal(t, next(watch), "DELETE a 8, DELETE b 8, DELETE c 9")

		time.Sleep(9 * time.Second)
		_, err = c.KeepAliveOnce(t.Context(), renewed)
		fails(t, err, rpctypes.ErrLeaseNotFound)
		equal(t, next(watch), "DELETE d 10")
		equal(t, server.Expire(), false)
	})
}

func TestWatchMissesNothingOfConcurrentWriters(t *testing.T) {
	const writers, writes = 4, 500
	server := memetcd.New()
	watch := connect(t, server, memetcd.Options{}).Watch(t.Context(), "a")
	var running sync.WaitGroup
	defer running.Wait()
	for range writers {
		c := connect(t, server, memetcd.Options{})
		running.Go(func() {
			for range writes {
				_, _ = c.Put(t.Context(), "a", "") // the watch would miss one that failed
			}
		})
	}
	for seen := int64(0); seen < writers*writes; {
		response := <-watch
		for _, event := range response.Events {
			seen++
			equal(t, event.Kv.Version, seen)
		}
	}
}

// BenchmarkSchedule is what one simulated schedule asks of its store.
func BenchmarkSchedule(b *testing.B) {
	value := strings.Repeat("x", 300)
	for b.Loop() {
		c := memetcd.New().Client(memetcd.Options{HoldEvents: true})
		for range 3 {
			c.Watch(b.Context(), "/live/", clientv3.WithPrefix())
		}
		for i := range 200 {
			key := fmt.Sprint("/live/", i%90)
			unchanged := clientv3.Compare(clientv3.ModRevision(key), "<", i+2)
			writes := []clientv3.Op{clientv3.OpPut("/live/pulse", ""), clientv3.OpPut(key, value)}
			_, err := c.Txn(b.Context()).If(unchanged).Then(writes...).Commit()
			must(b, err)
			c.Deliver()
		}
		c.Close()
	}
}
