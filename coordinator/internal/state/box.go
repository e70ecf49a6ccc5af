// Package state is what the coordinator's parts share: the one lock, the view of the store, commits, and the connection.
//
// A function that takes a *View runs under the lock, and only reads. One that takes a *Tx may also write.
// The clock is package time's, which the simulator replaces by testing/synctest.
package state

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Options do not change while the coordinator runs.
type Options struct {
	Config config.Config
	Policy lease.Policy
	// Resources are what requests may ask for in all, and Cores those that commands can be tied to.
	Resources lease.Resources
	Cores     lease.CoreSet
	Log       *slog.Logger
	Release   string
	Host      host.Host
	// Scheduler is nil but in the simulator.
	Scheduler Scheduler
	// Intact fails once a folder has been taken from under the coordinator.
	Intact func() error
	// Unusable adds the remedy to a failure of the box's own store.
	Unusable func(error) error
}

// Box is a running coordinator. Any goroutine may call its methods.
type Box struct {
	Options
	// Planner is set before the box is opened.
	Planner Planner
	// Life ends when the coordinator stops.
	Life context.Context
	Stop context.CancelCauseFunc
	// Leaving is set from an attempt to leave the lab until one succeeds.
	Leaving atomic.Bool

	workers sync.WaitGroup
	// opened is closed once link and tx are set.
	opened chan struct{}
	link   Link
	// heard is when the store last answered.
	heard atomic.Pointer[time.Time]
	woken Bell
	// lastKnown holds the next write of the last known state.
	lastKnown chan func()

	// The lock guards the rest.
	tx     Tx
	passes passes
}

// ErrStopped is the cause of an orderly stop.
var ErrStopped = errors.New("the coordinator is stopping")

// New returns a box whose callers wait until it is opened.
func New(options Options) *Box {
	b := &Box{Options: options, opened: make(chan struct{}), woken: NewBell(), lastKnown: make(chan func(), 1)}
	if b.Scheduler == nil {
		b.Scheduler = make(goScheduler, 1)
	}
	b.Life, b.Stop = context.WithCancelCause(context.Background())
	b.tx.View = &View{box: b, Host: host.Prompt(options.Host), Plan: &queue.Plan{}, asides: map[lease.HoldID]aside{}}
	return b
}

// Open runs open, which must call Tx.Connect, before any other caller gets the lock.
func (b *Box) Open(open func(*Tx) error) error {
	b.tx.Started = time.Now()
	if err := open(&b.tx); err != nil {
		b.Stop(err)
		return err
	}
	conn, s := b.tx.conn, b.tx.store
	b.Go("connection", func(ctx context.Context) { b.keepInTouch(ctx, conn, s) })
	b.Go("last known state", b.writeLastKnown)
	b.tx.Started, b.tx.LastWrite = time.Now(), time.Now()
	close(b.opened)
	return nil
}

// Ready reports whether the box has been opened.
func (b *Box) Ready() bool { return closed(b.opened) }

// Link is for a caller that has had the lock at least once.
func (b *Box) Link() Link { return b.link }

// Name is the box's, for such a caller.
func (b *Box) Name() string { return b.link.Identity().Name }

// Do runs act under the lock, on the current state. If that changes, a pass follows.
func (b *Box) Do(ctx context.Context, act func(*Tx) error) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	defer b.unlock()
	if err := b.tx.sync(); err != nil {
		return err
	}
	return act(&b.tx)
}

// Read is Do for a caller that changes nothing.
func (b *Box) Read(ctx context.Context, read func(*View) error) error {
	return b.Do(ctx, func(tx *Tx) error { return read(tx.View) })
}

// AwaitOpen returns once the box is open and has the latest state.
func (b *Box) AwaitOpen(ctx context.Context) error { return b.Do(ctx, func(*Tx) error { return nil }) }

// Update makes a change in memory, even after ctx has ended, and wakes the engine. It does nothing in a coordinator that has stopped.
func (b *Box) Update(ctx context.Context, change func(*Tx)) {
	if err := b.lock(context.WithoutCancel(ctx)); err != nil {
		return
	}
	defer b.unlock()
	_ = b.tx.sync() // the pass meets the same error
	if b.Life.Err() == nil {
		change(&b.tx)
		b.Wake()
	}
}

func (b *Box) lock(ctx context.Context) error {
	select {
	case <-b.opened:
	case <-b.Life.Done():
	case <-ctx.Done():
	}
	locked := b.Ready() && b.Scheduler.Lock(ctx, b.Life.Done())
	if b.Life.Err() != nil {
		if locked {
			b.Scheduler.Unlock()
		}
		return b.Gone()
	}
	if !locked {
		return ctx.Err()
	}
	return nil
}

func (b *Box) unlock() {
	if b.tx.version() != b.passes.saw {
		b.Wake()
	}
	b.Scheduler.Unlock()
}

// Gone is the answer of a coordinator that has stopped. Unless it could not even start, the next one will do better.
func (b *Box) Gone() error {
	cause := context.Cause(b.Life)
	if b.Ready() || errors.Is(cause, ErrStopped) {
		return ErrStopped
	}
	failure := protocol.AsError(cause, protocol.Unavailable)
	return protocol.Errorf(protocol.Unavailable, "%w", cause).With(failure.Remedies...)
}

// Close is for a box that has stopped. It takes the lock for good, waits for the workers, and runs last.
func (b *Box) Close(last func(*Tx)) {
	b.Scheduler.Lock(context.Background(), nil)
	b.workers.Wait()
	if b.Ready() {
		b.tx.remember()
	}
	if len(b.lastKnown) > 0 {
		(<-b.lastKnown)()
	}
	last(&b.tx)
	if b.tx.store != nil {
		b.tx.store.Close()
	}
}
