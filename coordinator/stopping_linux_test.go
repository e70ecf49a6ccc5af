package coordinator

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func reservation(cards int, wait *time.Duration) protocol.Acquire {
	return protocol.Acquire{Want: protocol.Want{Lane: "next", Count: cards, Wait: wait}, Kind: lease.Reservation, For: 24 * time.Hour}
}

// stopOnGranting ends a hold and stops the daemon in one turn, which before begins.
func (r running) stopOnGranting(ended lease.HoldID, before func()) {
	r.t.Helper()
	must(r.t, r.inTurn(r.t.Context(), func() error {
		before()
		r.abandon(ended, "the test has ended it")
		r.settle()
		r.stop(errStopped)
		return nil
	}))
	r.halt()
}

func (r running) holds() (ids []lease.HoldID) {
	r.t.Helper()
	status, err := r.client.Status(r.t.Context())
	must(r.t, err)
	for _, card := range status.Cards {
		for _, h := range card.Holders {
			ids = append(ids, h.Hold)
		}
	}
	return ids
}

func TestGrantsMadeInTheLastTurnReachWaitersWhoseTimeIsUp(t *testing.T) {
	c := testConfig(t)
	c.Cards = 8
	r := serveForTest(t, c)
	first, err := r.client.Acquire(t.Context(), reservation(c.Cards, nil), nil)
	must(t, err)
	var clients sync.WaitGroup
	var gone atomic.Int32
	heard := make([]lease.HoldID, c.Cards)
	for i := range heard {
		clients.Go(func() {
			grant, _ := r.client.Acquire(t.Context(), reservation(1, new(5*time.Second)), nil)
			heard[i] = grant.Hold
			gone.Add(1)
		})
	}
	r.await("all have asked", func(s protocol.Status) bool { return len(s.Queue)+int(gone.Load()) >= c.Cards })
	r.stopOnGranting(first.Hold, func() {
		for _, w := range r.waiters {
			time.Sleep(time.Until(w.expires))
		}
	})
	clients.Wait()

	held := serveForTest(t, c).holds()
	if len(held) == 0 {
		t.Skip("the waits ran out before the last turn began")
	}
	for _, id := range held {
		if !slices.Contains(heard, id) {
			t.Errorf("%s is held, but its client never heard so", id)
		}
	}
}

func TestReservationThatWasNeverAnnouncedIsFreedByTheRemedy(t *testing.T) {
	c := testConfig(t)
	r := serveForTest(t, c)
	first, err := r.client.Acquire(t.Context(), reservation(1, nil), nil)
	must(t, err)
	var notice string
	deaf := client.New(client.Options{Home: c.Home, NoAutostart: true, Notice: func(text string) { notice = text }})
	waiting, interrupt := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	queued := make(chan struct{}, 1)
	asking.Go(func() { _, _ = deaf.Acquire(waiting, reservation(1, nil), func(protocol.Waiting) { ring(queued) }) })
	<-queued
	// As in a crash, the grant is recorded and goes no further.
	r.stopOnGranting(first.Hold, func() {
		for id := range r.waiters {
			r.waiters[id] = newWaiter(id, nil)
		}
	})
	interrupt()
	asking.Wait()

	r = serveForTest(t, c)
	_, id, _ := strings.Cut(notice, "dibs release ")
	if held := r.holds(); !slices.Equal(held, []lease.HoldID{lease.HoldID(id)}) {
		t.Fatalf("the holds are %v, and the client was told %q", held, notice)
	}
	_, err = r.client.Release(t.Context(), protocol.Release{Hold: id})
	if must(t, err); len(r.holds()) > 0 {
		t.Fatal("the card is still held")
	}
}

// cuttingIn runs a function each time that a request is about to wait for a turn.
type cuttingIn struct {
	context.Context
	before func()
}

func (c cuttingIn) Done() <-chan struct{} {
	c.before()
	return c.Context.Done()
}

func TestReleaseThatLosesTheStoreMidwayDeniesNoHold(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	waits := 0
	_, err := r.release(cuttingIn{t.Context(), func() {
		// The first wait is for the turn that finds the store in reach.
		if waits++; waits == 2 {
			r.update(func() { r.outage = &outage{err: unreachable(errDisconnected), began: time.Now()} })
		}
	}}, peer.Peer{}, &protocol.Release{Hold: "0123456789ab"})
	if !protocol.HasCode(err, protocol.Unavailable) {
		t.Fatalf("the answer is %q, want that the store cannot be reached", err)
	}
}
