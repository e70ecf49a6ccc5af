package memetcd_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// view is one coordinator's Store.
type view struct {
	*store.Store
	t *testing.T
}

func open(t *testing.T, etcd *clientv3.Client) view {
	t.Helper()
	s, err := store.Open(t.Context(), etcd, store.Options{TTL: time.Hour, KeepHistory: 5, Defragment: func() error { return nil }})
	must(t, err)
	t.Cleanup(s.Close)
	return view{s, t}
}

func (v view) state() *store.State {
	v.t.Helper()
	state, err := v.Sync(v.t.Context())
	must(v.t, err)
	return state
}

// try commits a change that is built on the state of the last Sync.
func (v view) try(build func(*store.Change)) error {
	change := v.Begin()
	build(change)
	return change.Commit(v.t.Context())
}

func (v view) do(build func(*store.Change)) {
	v.t.Helper()
	must(v.t, v.try(build))
	v.state()
}

func (v view) enqueue(id lease.HoldID, cards ...lease.Card) lease.Hold {
	v.t.Helper()
	request := lease.Request{ID: id, Kind: lease.Run}
	v.do(func(c *store.Change) { c.Enqueue(request); c.Attend(id) })
	return lease.Hold{Request: request, Cards: cards}
}

func grant(h lease.Hold) func(*store.Change) {
	return func(c *store.Change) { c.Grant(h, lease.Alive.Because("seen")) }
}

func conflicts(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, store.ErrConflict) {
		t.Fatalf("got %v, want a conflict", err)
	}
}

func revokeAll(t *testing.T, etcd *clientv3.Client) {
	t.Helper()
	all, err := etcd.Leases(t.Context())
	must(t, err)
	for _, l := range all.Leases {
		_, err := etcd.Revoke(t.Context(), l.ID)
		must(t, err)
	}
}

var (
	gpu0   = lease.Card{Box: "box", Key: "GPU-0"}
	gpu1   = lease.Card{Box: "box", Key: "GPU-1"}
	slice0 = lease.Card{Box: "box", Key: "MIG-0", Parent: "GPU-0"}
)

func TestOfTwoGrantsDecidedOnOneStateOnlyOneCommits(t *testing.T) {
	for name, cards := range map[string][]lease.Card{"the same card": {gpu0}, "one of two": {gpu1, gpu0}, "its slice": {slice0}} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
				one, other := open(t, etcd), open(t, etcd)
				a, b := one.enqueue("a", gpu0), other.enqueue("b", cards...)
				one.do(grant(a))
				conflicts(t, other.try(grant(b)))
				if state := other.state(); len(state.Claims) != 1 || len(state.Requests) != 1 {
					t.Fatalf("the refused grant wrote something: %+v", state)
				}
			})
		})
	}
}

func TestWaiterWhoseLeaseEndedIsNotGranted(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		waiting, granting := open(t, etcd), open(t, etcd)
		h := waiting.enqueue("a", gpu0)
		revokeAll(t, etcd)
		conflicts(t, granting.try(grant(h)))
		if _, queued := granting.state().Requests["a"]; !queued {
			t.Fatal("the request lost its place")
		}
	})
}

func TestWithdrawnRequestIsNotGranted(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		h := s.enqueue("a", gpu0)
		s.do(func(c *store.Change) { c.Drop("a") })
		conflicts(t, s.try(grant(h)))
	})
}

func TestClaimWithoutItsLeaseIsUndecidable(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		h := s.enqueue("a", gpu0)
		s.do(grant(h))
		revokeAll(t, etcd)
		state := open(t, etcd).state()
		if claim, held := state.Claims["a"]; !held || state.Held(claim).Judgement.Verdict != lease.Undecidable {
			t.Fatalf("held is %v, and the judgement %v", held, state.Held(claim).Judgement)
		}
	})
}

func TestRepeatedWriteChangesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		h := s.enqueue("a", gpu0)
		s.do(grant(h))
		conflicts(t, s.try(grant(h)))
		conflicts(t, s.try(func(c *store.Change) { c.Enqueue(h.Request) }))
		end := func(c *store.Change) { c.End(lease.Ending{Hold: h, At: time.Now(), How: lease.Released}) }
		s.state()
		s.do(end)
		conflicts(t, s.try(end))
		if endings := s.history(time.Time{}, 10); endings != "a" {
			t.Fatalf("the history is %q", endings)
		}
	})
}

// filling answers its first transaction as etcd does the one that passes its quota: with an error, after applying it.
type filling struct {
	clientv3.KV
	armed bool
}

func (f *filling) Txn(ctx context.Context) clientv3.Txn { return &fillingTxn{f.KV.Txn(ctx), f} }

type fillingTxn struct {
	clientv3.Txn
	kv *filling
}

func (t *fillingTxn) If(checks ...clientv3.Cmp) clientv3.Txn { t.Txn.If(checks...); return t }
func (t *fillingTxn) Then(ops ...clientv3.Op) clientv3.Txn   { t.Txn.Then(ops...); return t }
func (t *fillingTxn) Else(ops ...clientv3.Op) clientv3.Txn   { t.Txn.Else(ops...); return t }

func (t *fillingTxn) Commit() (*clientv3.TxnResponse, error) {
	response, err := t.Txn.Commit()
	if t.kv.armed {
		t.kv.armed = false
		return nil, rpctypes.ErrNoSpace
	}
	return response, err
}

func TestWriteThatFillsTheStoreIsNotCalledAConflict(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		kv := &filling{KV: etcd.KV}
		etcd.KV = kv
		s := open(t, etcd)
		h := s.enqueue("a", gpu0)
		kv.armed = true
		if err := s.try(grant(h)); !errors.Is(err, store.ErrUnreachable) {
			t.Fatalf("the grant, which is in the store, gave %v", err)
		}
		if _, held := s.state().Claims[h.ID]; !held {
			t.Fatal("the next Sync does not find the grant")
		}
	})
}

func TestRoomyChangeHasRoomToRestoreEverySliceOfEightCards(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		h := lease.Hold{Request: lease.Request{ID: "wide"}}
		for i := range 56 {
			h.Cards = append(h.Cards, lease.Card{Box: gpu0.Box, Key: lease.CardKey(fmt.Sprint("MIG-", i))})
		}
		excuse := func(c *store.Change, n int) { c.Excuse(lease.HoldID(fmt.Sprint(n))) }
		most := 0
		for c := s.Begin(); c.Roomy(); most++ {
			excuse(c, most)
		}
		s.do(func(c *store.Change) {
			for n := range most - 1 {
				excuse(c, n)
			}
			c.Restore(h)
		})
		if got := s.state().Claims[h.ID]; len(got.Cards) != len(h.Cards) {
			t.Fatalf("the hold has %d cards", len(got.Cards))
		}
	})
}

func (v view) history(since time.Time, limit int) string {
	v.t.Helper()
	endings, err := v.History(v.t.Context(), since, limit, func(lease.Ending) bool { return true })
	must(v.t, err)
	var ids []string
	for _, e := range endings {
		ids = append(ids, string(e.Hold.ID))
	}
	return strings.Join(ids, " ")
}

func TestUpkeepTrimsTheHistoryAndCompacts(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		for age := 700; age > 0; age-- {
			h := s.enqueue(lease.HoldID(fmt.Sprint(age)), gpu0)
			s.do(grant(h))
			s.do(func(c *store.Change) {
				c.End(lease.Ending{Hold: h, At: time.Now().Add(-time.Duration(age) * time.Hour)})
			})
		}
		if got := s.history(time.Now().Add(-150*time.Minute), 10) + ", " + s.history(time.Time{}, 3); got != "1 2, 1 2 3" {
			t.Fatalf("by time and by number, the history is %q", got)
		}
		must(t, s.Maintain(t.Context()))
		if got := s.history(time.Time{}, 100); got != "1 2 3 4 5" {
			t.Fatalf("what is kept is %q", got)
		}
		if _, err := etcd.Get(t.Context(), "/dibs/format", clientv3.WithRev(10)); err == nil {
			t.Fatal("an old revision can still be read")
		}
	})
}

func TestStoreOfAnotherFormatIsRefusedUntouched(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		written, err := etcd.Put(t.Context(), "/dibs/format", "2")
		must(t, err)
		if _, err := store.Open(t.Context(), etcd, store.Options{}); !errors.Is(err, store.ErrFormat) {
			t.Fatalf("got %v", err)
		}
		if now, err := etcd.Get(t.Context(), "/"); err != nil || now.Header.Revision != written.Header.Revision {
			t.Fatalf("the store was written to: %v", err)
		}
	})
}

func TestUnreadableClaimIsAnErrorAndNotAFreeCard(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		_, err := etcd.Put(t.Context(), "/dibs/live/claim/a", "{")
		must(t, err)
		if _, err := store.Open(t.Context(), etcd, store.Options{}); err == nil || !strings.Contains(err.Error(), "/dibs/live/claim/a") {
			t.Fatalf("got %v", err)
		}
	})
}

// The file holds every field of format 1. It is never edited: a later format gets a file of its own.
func TestFormat1OpensWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		data, err := os.ReadFile("testdata/format1.txt")
		must(t, err)
		for line := range strings.Lines(string(data)) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			_, err := etcd.Put(t.Context(), key, value)
			must(t, err)
		}
		s := open(t, etcd)
		state := s.state()
		history, err := s.History(t.Context(), time.Time{}, 10, func(lease.Ending) bool { return true })
		must(t, err)
		job, err := s.Job(t.Context(), "00000000000f")
		must(t, err)
		for _, record := range []string{
			encode(job), encode(state.Drains["b1"]),
			encode(state.Boxes["b1"]), encode(state.Requests["00000000000a"]), encode(state.Claims["00000000000b"]),
			encode(state.Vouches["00000000000b"]), encode(state.Forced["00000000000d"]), encode(state.Locks["b1"]["/srv/gpu.lock"]), encode(history[0]),
		} {
			if !strings.Contains(string(data), " "+record+"\n") {
				t.Errorf("this is not what was stored: %s", record)
			}
		}
	})
}

func encode[Record any](record Record) string {
	data, _ := json.Marshal(record)
	return string(data)
}

func TestPulseCatchesUpWithAnotherBox(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		one, other := open(t, etcd), open(t, etcd)
		for i := range 50 {
			id := lease.HoldID(fmt.Sprint(i))
			one.enqueue(id)
			one.do(func(c *store.Change) { c.Drop(id) })
			must(t, other.Pulse(t.Context()))
			if state := other.state(); state.Revision != one.state().Revision || state.Loads != 1 {
				t.Fatalf("it is at revision %d after %d loads, and not at %d", state.Revision, state.Loads, one.state().Revision)
			}
		}
	})
}

func TestClaimDeletedBehindOurBackCountsAsALoad(t *testing.T) {
	for _, prefix := range []string{"/dibs/live/claim/", "/dibs/"} {
		t.Run(prefix, func(t *testing.T) {
			onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
				s := open(t, etcd)
				s.do(grant(s.enqueue("a", gpu0)))
				_, err := etcd.Delete(t.Context(), prefix, clientv3.WithPrefix())
				must(t, err)
				for len(s.state().Claims) > 0 {
					<-s.Changed()
				}
				if loads := s.state().Loads; loads != 2 {
					t.Fatalf("the state was loaded %d times", loads)
				}
			})
		})
	}
}

func TestChangeDecidedInAnotherEpochWritesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		h := s.enqueue("a", gpu0)
		_, err := etcd.Put(t.Context(), "/dibs/epoch", "restored")
		must(t, err)
		conflicts(t, s.try(grant(h)))
		s.state()
		s.do(grant(h))
	})
}

func TestFirstVouchForAnotherBoxEndsWithThatBox(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		waiting := open(t, etcd)
		h := waiting.enqueue("a", gpu0)
		leases, err := etcd.Leases(t.Context())
		must(t, err)
		h.Box, h.Target = "other", "box"
		open(t, etcd).do(grant(h))
		_, err = etcd.Revoke(t.Context(), leases.Leases[0].ID)
		must(t, err)
		if state := open(t, etcd).state(); len(state.Claims) != 1 || len(state.Vouches) != 0 {
			t.Fatalf("the claims are %v, and the vouches %v", state.Claims, state.Vouches)
		}
	})
}

func TestWriteOfAnEarlierConnectionCannotLandLate(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		connect := func() view {
			s, err := store.Open(t.Context(), etcd, store.Options{TTL: time.Hour, Writer: "box"})
			must(t, err)
			t.Cleanup(s.Close)
			return view{s, t}
		}
		earlier := connect()
		earlier.enqueue("other")
		later := connect()
		h := later.enqueue("a", gpu0)
		later.do(grant(h))
		later.do(func(c *store.Change) { c.End(lease.Ending{Hold: h, At: time.Now()}) })
		conflicts(t, earlier.try(func(c *store.Change) { c.Enqueue(h.Request) }))
	})
}

func TestWritesAndRenewalsGoOnDuringUpkeep(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		defragmenting, finish := make(chan struct{}), make(chan struct{})
		s, err := store.Open(t.Context(), etcd, store.Options{TTL: time.Second, Full: func() bool { return true }, Defragment: func() error {
			close(defragmenting)
			<-finish
			return nil
		}})
		must(t, err)
		defer s.Close()
		maintained := make(chan error)
		go func() { maintained <- s.Maintain(t.Context()) }()
		<-defragmenting
		v := view{s, t}
		v.do(grant(v.enqueue("a", gpu0)))
		must(t, errors.Join(s.Renew(t.Context()), s.Maintain(t.Context())))
		close(finish)
		must(t, <-maintained)
	})
}

func TestTouchedListsEveryChangeToARequestOrAClaimOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		if _, all := s.state().Touched(); !all {
			t.Fatal("a state that has just been loaded does not say that all may have changed")
		}
		s.enqueue("a", gpu0)
		s.do(grant(s.enqueue("b", gpu0)))
		for _, want := range []string{"[a b b b] false", "[] false"} {
			if got := fmt.Sprintln(s.state().Touched()); got != want+"\n" {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	})
}
