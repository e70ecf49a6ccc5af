package coordinator

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func reservation(cards int, wait *time.Duration) protocol.Acquire {
	return protocol.Acquire{Want: protocol.Want{Lane: "next", Count: cards, Wait: wait}, Kind: lease.Reservation, For: 24 * time.Hour}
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

// endBehind ends a hold as another box would.
func endBehind(tx *state.Tx, c *store.Change, id lease.HoldID) {
	c.End(lease.Ending{Hold: tx.Claims[id], At: time.Now(), How: lease.Released})
}

var errTooSlow = errors.New("a wait ran out before the last pass")

// stopOnGranting has each card asked for, with this wait. When that is up, it frees them all and stops the coordinator after one pass.
// It returns the holds that the clients heard of.
func (r running) stopOnGranting(first lease.HoldID, cards int, wait time.Duration) ([]lease.HoldID, error) {
	var clients sync.WaitGroup
	var gone atomic.Int32
	heard := make([]lease.HoldID, cards)
	for i := range heard {
		clients.Go(func() {
			grant, _ := r.client.Acquire(r.t.Context(), reservation(1, &wait), nil)
			heard[i] = grant.Hold
			gone.Add(1)
		})
	}
	defer clients.Wait()
	r.await("all have asked", func(s protocol.Status) bool { return len(s.Queue)+int(gone.Load()) >= cards })
	free := func(tx *state.Tx) error {
		if len(tx.Requests) < cards {
			return errTooSlow
		}
		time.Sleep(wait)
		return tx.Write(func(c *store.Change) { endBehind(tx, c, first) })
	}
	return heard, r.Box.Apply(r.t.Context(), free, func(*state.Tx) error {
		r.Box.Stop(state.ErrStopped)
		return nil
	})
}

func TestGrantsMadeInTheLastPassReachWaitersWhoseTimeIsUp(t *testing.T) {
	c := testConfig(t)
	c.Cards = 8
	r := serveForTest(t, c)
	first, err := r.client.Acquire(t.Context(), reservation(c.Cards, nil), nil)
	must(t, err)
	heard, err := []lease.HoldID(nil), errTooSlow
	for wait := time.Second; errors.Is(err, errTooSlow); wait *= 2 {
		heard, err = r.stopOnGranting(first.Hold, c.Cards, wait)
	}
	must(t, err)
	r.halt()

	held := serveForTest(t, c).holds()
	if len(held) != c.Cards {
		t.Errorf("%d cards are held, want %d", len(held), c.Cards)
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
	queued := state.NewBell()
	asking.Go(func() { _, _ = deaf.Acquire(waiting, reservation(1, nil), func(protocol.Waiting) { queued.Ring() }) })
	<-queued
	// As in a crash, the grant is recorded and goes no further.
	must(t, r.Box.Do(t.Context(), func(tx *state.Tx) error {
		defer r.Box.Stop(state.ErrStopped)
		h := lease.Hold{Request: *tx.Queue(tx.Self)[0], Cards: first.Cards, Granted: time.Now(), Deadline: time.Now().Add(time.Hour)}
		err := tx.Write(func(c *store.Change) {
			endBehind(tx, c, first.Hold)
			c.Grant(h, lease.Alive.Because("just granted"))
		})
		return errors.Join(err, r.Holds.Record(tx, h))
	}))
	r.halt()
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
