package state

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/lease/store"
)

// Only the engine runs a pass. Every other part wakes it, and may wait for what it publishes.

type passes struct {
	// saw is the state as the last pass left it.
	saw version
	// ended is closed, and replaced, after each pass.
	ended     chan struct{}
	observers []*observer
}

// version tells apart the states that a pass could find.
type version struct {
	store    *store.Store
	revision int64
	loads    int
	outage   *Outage
}

func (v *View) version() version { return version{v.store, v.Revision, v.Loads, v.Outage} }

// observer waits for the end of the next pass. Whoever sets taken first, the pass or a stop, has it.
type observer struct {
	read  func(*Tx) error
	done  chan error
	taken atomic.Bool
}

// run keeps a mistake in one reply from ending the coordinator, as net/http would on the caller's own goroutine.
func (o *observer) run(tx *Tx) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the coordinator has made a mistake, which its log has: %v", cause)
			tx.box.Log.Error("panic", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	return o.read(tx)
}

// Wake has the engine run a pass soon.
func (b *Box) Wake() { b.woken.Ring() }

// Woken is for the engine to wait on.
func (b *Box) Woken() <-chan struct{} { return b.woken }

// Pass runs decide, then those who wait for a pass, and then tidy, all without giving up the lock. It fails if the state cannot be read.
func (b *Box) Pass(ctx context.Context, decide, tidy func(*Tx)) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	defer b.unlock()
	b.woken.Silence()
	err := b.tx.sync()
	if err == nil {
		decide(&b.tx)
	}
	observers := b.passes.observers
	close(b.passes.ended)
	b.passes = passes{saw: b.tx.version(), ended: make(chan struct{})}
	for _, o := range observers {
		switch {
		case o.taken.Swap(true):
		case err != nil:
			o.done <- err
		default:
			o.done <- o.run(&b.tx)
		}
	}
	if err == nil {
		tidy(&b.tx)
	}
	return err
}

// Apply runs change and, unless that fails, runs outcome at the end of the pass that follows.
func (b *Box) Apply(ctx context.Context, change, outcome func(*Tx) error) error {
	o := &observer{read: outcome, done: make(chan error, 1)}
	err := b.Do(ctx, func(tx *Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		b.passes.observers = append(b.passes.observers, o)
		b.Wake()
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case err := <-o.done:
		return err
	case <-b.Life.Done():
	}
	if o.taken.Swap(true) {
		return <-o.done
	}
	return b.Gone()
}

// Observe runs read on the view that the next pass publishes, in which the plan agrees with the store.
func (b *Box) Observe(ctx context.Context, read func(*View) error) error {
	return b.Apply(ctx, func(*Tx) error { return nil }, func(tx *Tx) error { return read(tx.View) })
}

// Await runs done now and after each pass, until it returns true or patience runs out.
func (b *Box) Await(ctx context.Context, patience time.Duration, done func(*View) bool) error {
	deadline := time.Now().Add(patience)
	for {
		var passed chan struct{}
		err := b.Read(ctx, func(v *View) error {
			if !done(v) {
				passed = b.passes.ended
			}
			return nil
		})
		if passed == nil || !time.Now().Before(deadline) {
			return err
		}
		select {
		case <-passed:
		case <-time.After(time.Until(deadline)):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
