package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Link is the box's place in a lab, or by itself. Package lab has the real one.
type Link interface {
	Identity() folders.Identity
	Identify(folders.Identity) error
	Kind() protocol.StoreKind
	Shared() bool
	Problem() error

	Connect(ctx context.Context, patience time.Duration) (*lab.Conn, error)
	Heed(store.Roster) error
	Remember(records store.Records, heard time.Time) error
	LastKnown() (*store.State, time.Time)
	Call(ctx context.Context, box lease.BoxID, route protocol.Route, request, reply protocol.Message) error
}

// Outage is a time without the store. The coordinator then keeps its last known state, writes nothing, and grants nothing.
type Outage struct {
	Err error
	// Confirmed is false while an election or a change of store may be all that it is. Nobody is refused yet.
	Confirmed bool
	Began     time.Time
}

// A command that cannot wait hears of a lost quorum within 5 s, and yet outlasts an election.
// After a call that timed out there is time for a quick try only.
const (
	OutagePatience = 4 * time.Second
	quickTry       = 1200 * time.Millisecond
	fullTry        = 3 * time.Second
)

// ErrDisconnected is a connection that has ended.
var ErrDisconnected = fmt.Errorf("cannot reach the store: %w", store.ErrUnreachable)

// Unreachable gives a failure of the store a code and a remedy, unless it has them.
func Unreachable(cause error) error {
	if _, explained := errors.AsType[*protocol.Error](cause); explained {
		return cause
	}
	return protocol.Errorf(protocol.Unavailable, "%w", cause).With("to see what is wrong:  dibs doctor")
}

// Checked begins an outage if err says that the store gave no answer.
func (v *View) Checked(err error) error {
	if !errors.Is(err, store.ErrUnreachable) {
		return err
	}
	v.lose(err)
	return v.Outage.Err
}

// lose begins an outage. keepInTouch ends it.
func (v *View) lose(cause error) {
	if v.Outage == nil {
		v.conn.Close()
		v.Outage = &Outage{Err: Unreachable(cause), Began: time.Now()}
	}
}

// Connect opens the box's own store. In a lab it begins with the last known state instead, because there may be no quorum.
func (tx *Tx) Connect(link Link) error {
	b := tx.box
	b.link = link
	if link.Shared() {
		state, heard := link.LastKnown()
		tx.State, tx.Outage = state, &Outage{Err: Unreachable(ErrDisconnected), Began: time.Now()}
		tx.reindex()
		b.heard.Store(&heard)
		return tx.identify(nil)
	}
	conn, s, err := b.connect(b.Life, 0)
	if err != nil {
		return err
	}
	tx.attach(conn, s)
	if tx.State, err = s.Sync(b.Life); err != nil {
		return err
	}
	tx.reindex()
	return tx.identify(tx.Boxes)
}

// identify settles which box this is, given those in its own store.
// Under a new id, the store's holds would seem to be on another box's cards.
func (tx *Tx) identify(boxes map[lease.BoxID]store.Box) error {
	identity := tx.box.link.Identity()
	if _, known := boxes[identity.ID]; identity.ID != "" && !known && len(boxes) > 0 {
		return errors.New("its box.json and its database belong to different boxes")
	}
	if identity.ID == "" {
		identity = folders.Identity{ID: lease.BoxID(strings.ToLower(rand.Text())), Name: cmp.Or(tx.box.Config.Box, HostName(), "box")}
		for _, box := range boxes {
			identity = folders.Identity{ID: box.ID, Name: box.Name}
		}
		if err := tx.box.link.Identify(identity); err != nil {
			return err
		}
	}
	tx.Self, tx.Name = identity.ID, identity.Name
	return nil
}

// HostName is the machine's, without its domain.
func HostName() string {
	name, _ := os.Hostname() // without one, it is empty
	name, _, _ = strings.Cut(name, ".")
	return name
}

func (b *Box) connect(ctx context.Context, patience time.Duration) (*lab.Conn, *store.Store, error) {
	conn, err := b.link.Connect(ctx, patience)
	if err != nil {
		return nil, nil, err
	}
	s, err := store.Open(ctx, conn.Client, conn.Options)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	if err := b.checkNoTwin(ctx, s); err != nil {
		s.Close()
		conn.Close()
		return nil, nil, err
	}
	return conn, s, nil
}

// checkNoTwin stops a machine that was cloned from a member.
// It would take the original's running jobs for those of an earlier boot, and free their cards.
func (b *Box) checkNoTwin(ctx context.Context, s *store.Store) error {
	state, err := s.Sync(ctx)
	if err != nil {
		return err
	}
	self := b.link.Identity().ID
	if other, up := state.Up[self]; up && other.Boot != b.Host.Boot() {
		return protocol.Errorf(protocol.Unavailable, "another machine, or this one before it rebooted, still speaks as %s", state.Boxes[self].Name).
			With("after a reboot this passes within lease_ttl", "if this box's data folder is a copy of that one's, run dibs stop, and move the folder aside")
	}
	return nil
}

// attach ends an outage. The next pass reconciles the store with the journal.
func (tx *Tx) attach(conn *lab.Conn, s *store.Store) {
	b := tx.box
	if tx.store != nil {
		s.Inherit(tx.store)
	} else {
		tx.Started = time.Now()
	}
	if tx.Outage != nil && tx.Outage.Confirmed {
		b.Log.Info("the store answers again")
	}
	tx.conn, tx.store, tx.Outage = conn, s, nil
	tx.recovered, tx.remembered, tx.rememberAt = 0, 0, time.Time{}
	b.heard.Store(new(time.Now()))
	// A rename or a restore may have changed these.
	identity := b.link.Identity()
	tx.Self, tx.Name = identity.ID, identity.Name
}

// keepInTouch follows the store, and connects again whenever it is lost. conn is nil if there has been no connection yet.
func (b *Box) keepInTouch(ctx context.Context, conn *lab.Conn, s *store.Store) {
	for ctx.Err() == nil {
		patience := fullTry
		if conn != nil {
			b.follow(ctx, conn, s)
			patience = min(max(quickTry, fullTry+quickTry/2-time.Since(*b.heard.Load())), fullTry)
		}
		began, shared := time.Now(), b.link.Shared()
		var err error
		conn, s, err = b.connect(ctx, patience)
		if err == nil {
			b.Update(ctx, func(tx *Tx) { tx.attach(conn, s) })
			continue
		}
		if !shared && !b.link.Shared() && !errors.Is(err, store.ErrUnreachable) {
			b.Stop(b.Unusable(err))
		}
		pause := time.Second - time.Since(began)
		b.Update(ctx, func(tx *Tx) {
			if errors.Is(err, store.ErrUnreachable) && time.Since(tx.Outage.Began) < quickTry {
				pause = 0 // the new connection was cut too
			} else {
				tx.confirmOutage(err)
			}
		})
		Sleep(ctx, pause)
	}
	if conn != nil {
		s.Close()
	}
}

func (tx *Tx) confirmOutage(cause error) {
	if !tx.Outage.Confirmed {
		tx.box.Log.Warn("cannot reach the store", "error", cause)
		tx.remember()
	}
	tx.Outage.Err, tx.Outage.Confirmed = Unreachable(cause), true
}

// follow returns once the connection has ended. A pulse finds one that has gone quiet.
func (b *Box) follow(ctx context.Context, conn *lab.Conn, s *store.Store) {
	connected, cancel := context.WithCancel(WithTask(conn.Client.Ctx(), TaskOf(ctx)))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	var chores sync.WaitGroup
	chores.Go(func() { b.renewLease(WithTask(connected, "lease"), conn, s) })
	chores.Go(func() { b.maintain(WithTask(connected, "upkeep"), s) })
	chores.Go(func() {
		for b.link.Shared() && b.pulse(connected, conn, s) == nil {
			Sleep(connected, time.Second)
		}
	})
	for connected.Err() == nil {
		select {
		case <-s.Changed():
			_ = b.AwaitOpen(ctx) // it wakes the engine if there is news, and that meets any error too
		case <-connected.Done():
		}
	}
	b.Update(ctx, func(tx *Tx) {
		tx.lose(ErrDisconnected)
		s.Close()
	})
	chores.Wait()
}

func (b *Box) pulse(ctx context.Context, conn *lab.Conn, s *store.Store) error {
	err := s.Pulse(ctx)
	if err == nil {
		b.heard.Store(new(time.Now()))
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		conn.Close()
	}
	return err
}
