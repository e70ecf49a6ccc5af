package state

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease/store"
)

// Only the engine runs a pass. Every other part wakes it, and may wait for what it publishes.

type passes struct {
	// saw is the state as the last pass left it.
	saw       version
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

// observer waits for the end of a pass.
type observer struct {
	read func(*Tx) error
	done chan error
	// turn has one token. A pass takes it to run read, and the waiter takes it to leave.
	turn chan struct{}
}

// errNotYet is from an observer that is to run after the next pass too.
var errNotYet = errors.New("not yet")

func newObserver(read func(*Tx) error) *observer {
	o := &observer{read: read, done: make(chan error, 1), turn: make(chan struct{}, 1)}
	o.turn <- struct{}{}
	return o
}

// serve reports whether the observer is finished with. failure is that of the pass, or nil.
func (o *observer) serve(tx *Tx, failure error) (finished bool) {
	if left := !closed(o.turn); left {
		return true
	}
	if failure == nil {
		failure = o.run(tx)
	}
	if errors.Is(failure, errNotYet) {
		o.turn <- struct{}{}
		return false
	}
	o.done <- failure
	return true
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

// leave returns cause, unless a pass has been quicker.
func (o *observer) leave(cause error) error {
	select {
	case <-o.turn:
		return cause
	case err := <-o.done:
		return err
	}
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
	b.passes.saw = b.tx.version()
	b.passes.observers = slices.DeleteFunc(b.passes.observers, func(o *observer) bool { return o.serve(&b.tx, err) })
	if err == nil {
		tidy(&b.tx)
	}
	return err
}

// Apply runs change and, unless that fails, runs outcome at the end of the pass that follows.
func (b *Box) Apply(ctx context.Context, change, outcome func(*Tx) error) error {
	o := newObserver(outcome)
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
		return o.leave(b.Gone())
	}
}

// Observe runs read on the view that the next pass publishes, in which the plan agrees with the store.
func (b *Box) Observe(ctx context.Context, read func(*View) error) error {
	return b.Apply(ctx, func(*Tx) error { return nil }, func(tx *Tx) error { return read(tx.View) })
}

// Await runs done now and after each pass, until it returns true or patience runs out.
func (b *Box) Await(ctx context.Context, patience time.Duration, done func(*View) bool) error {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	o := newObserver(func(tx *Tx) error {
		if done(tx.View) {
			return nil
		}
		return errNotYet
	})
	err := b.Do(ctx, func(tx *Tx) error {
		if finished := o.serve(tx, nil); !finished {
			b.passes.observers = append(b.passes.observers, o)
		}
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case err := <-o.done:
		return err
	case <-timer.C:
		return o.leave(nil)
	case <-ctx.Done():
		return o.leave(ctx.Err())
	case <-b.Life.Done():
		return o.leave(b.Gone())
	}
}
