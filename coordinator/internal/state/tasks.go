package state

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"time"
)

// Scheduler starts the box's goroutines, and has its lock. The simulator's chooses which of them goes next.
type Scheduler interface {
	Go(ctx context.Context, task func())
	// Lock gives up when ctx ends, or stop is closed.
	Lock(ctx context.Context, stop <-chan struct{}) (locked bool)
	Unlock()
}

type goScheduler chan struct{}

func (goScheduler) Go(_ context.Context, task func()) { go task() }

func (s goScheduler) Lock(ctx context.Context, stop <-chan struct{}) bool {
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
	case <-stop:
	}
	return false
}

func (s goScheduler) Unlock() { <-s }

type taskKey struct{}

// WithTask names the goroutine that ctx is for.
func WithTask(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, taskKey{}, name)
}

// TaskOf returns that name, or "".
func TaskOf(ctx context.Context) string {
	name, _ := ctx.Value(taskKey{}).(string)
	return name
}

// Go starts a worker, which a stop waits for. Its context ends with the coordinator.
func (b *Box) Go(name string, task func(context.Context)) {
	b.workers.Add(1)
	b.Background(name, func(ctx context.Context) {
		defer b.workers.Done()
		task(ctx)
	})
}

// Background is Go for a task that can hang, and so is not waited for.
func (b *Box) Background(name string, task func(context.Context)) {
	ctx := WithTask(b.Life, name)
	b.Scheduler.Go(ctx, func() { task(ctx) })
}

// Bell wakes one goroutine. Rings that it has not heard yet count as one.
type Bell chan struct{}

// NewBell makes one.
func NewBell() Bell { return make(Bell, 1) }

// Ring never waits.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Silence reports whether the bell had rung.
func (b Bell) Silence() bool { return closed(b) }

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Sleep returns early when ctx ends.
func Sleep(ctx context.Context, span time.Duration) {
	select {
	case <-time.After(span):
	case <-ctx.Done():
	}
}

// InOrder yields a map by its keys, so that the same facts always lead to the same steps. The loop may delete from the map.
func InOrder[Key cmp.Ordered, Value any](m map[Key]Value) iter.Seq2[Key, Value] {
	return func(yield func(Key, Value) bool) {
		if len(m) == 0 {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if value, ok := m[key]; ok && !yield(key, value) {
				return
			}
		}
	}
}
