package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs"
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

const leaseTTL, storeTimeout = 3 * time.Second, 2 * time.Second

// largestRequest is far below etcd's own limit, so that a record which passes it is quick to make.
const largestRequest = 32 << 10

// link is a coordinator's state.Link. A lab of one box has its own store, which no partition cuts off.
type link struct{ c *coordinator }

func (l link) Identity() folders.Identity    { return folders.Identity{ID: l.c.id, Name: l.c.name} }
func (l link) Shared() bool                  { return len(l.c.machines) > 1 }
func (link) Identify(folders.Identity) error { return nil }
func (link) Problem() error                  { return nil }
func (link) Heed(store.Roster) error         { return nil }

func (l link) Kind() protocol.StoreKind {
	if l.Shared() {
		return protocol.EmbeddedStore
	}
	return protocol.OwnStore
}

func (l link) Remember(records store.Records, _ time.Time) error {
	l.c.pause(context.Background(), "remember")
	return l.c.remove("remember", func() { l.c.lastKnown = records })
}

func (l link) LastKnown() (*store.State, time.Time) {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	known, _ := store.Recall(l.c.lastKnown) // they were a state's
	return known, l.c.began
}

func (m *machine) cut() bool { return time.Now().Before(m.cutUntil) }

func (l link) Connect(ctx context.Context, patience time.Duration) (*lab.Conn, error) {
	c := l.c
	c.pause(ctx, "connect")
	if !c.crashed() && c.cut() {
		state.Sleep(ctx, min(patience, time.Until(c.cutUntil)))
		c.pause(ctx, "connect")
	}
	if c.crashed() || c.cut() || ctx.Err() != nil {
		return nil, state.ErrDisconnected
	}
	conn := c.store.Client(memetcd.Options{Call: c.callStore, HoldEvents: true, LargestTxn: largestRequest})
	c.conn = conn
	news := &step{name: c.name + " hears news", owner: c, standing: true, take: conn.Deliver}
	news.ready = func() bool { return conn.Pending() && !c.cut() && !time.Now().Before(c.deafUntil) }
	c.add(news)
	context.AfterFunc(conn.Ctx(), func() { c.scheduler.remove(news) })

	options := store.Options{TTL: leaseTTL, Timeout: storeTimeout}
	if l.Shared() {
		options.Writer = c.id
	}
	return &lab.Conn{Client: conn.Client, Options: options, Close: conn.Close}, nil
}

// callStore carries a request to the store, and its reply back, or does not.
func (c *coordinator) callStore(ctx context.Context, what string, writes bool, apply func()) error {
	c.pause(ctx, what)
	if c.crashed() || ctx.Err() != nil {
		return context.Canceled
	}
	if writes && what == "txn" && !c.cut() && c.meets(&c.fullUntil, FullStore) {
		return rpctypes.ErrGRPCNoSpace
	}
	fault := Event("")
	switch {
	case c.cut():
		fault = pick(c.world, Partition, LateCommit)
	case writes && c.meets(&c.slowUntil, SlowDisk):
		fault = Delay
	case c.flaky():
		fault = pick(c.world, LostReply, Delay, Delay, LateCommit)
	}
	// Only a lab's store is fenced against such a write, and only a lab's can hold one for long.
	if fault == LateCommit && (!writes || len(c.machines) == 1) {
		fault = Partition
	}
	if fault == LateCommit {
		c.note(LateCommit, c.name)
		c.after(c.upTo(3*storeTimeout), fmt.Sprint(c.name, " late write ", c.Counts[LateCommit]), apply)
	}
	if fault == LateCommit || fault == Partition {
		return c.hang(ctx, what)
	}
	apply()
	if writes {
		c.effect(what)
	}
	return c.reply(ctx, what, fault)
}

func (c *coordinator) reply(ctx context.Context, what string, fault Event) error {
	switch {
	case c.crashed():
		return context.Canceled
	case fault == LostReply:
		c.note(LostReply, c.name)
		return c.hang(ctx, what)
	case fault == Delay:
		c.note(Delay, c.name)
		state.Sleep(ctx, c.upTo(storeTimeout/2))
		c.pause(ctx, what+" answered")
		return ctx.Err()
	default:
		return nil
	}
}

// hang is a call that gets no answer. Its connection breaks after a while, if its caller has not given up by then.
func (c *coordinator) hang(ctx context.Context, what string) error {
	state.Sleep(ctx, c.upTo(2*storeTimeout))
	c.pause(ctx, what+" failed")
	return context.DeadlineExceeded
}

func (l link) Call(ctx context.Context, box lease.BoxID, route protocol.Route, request, reply protocol.Message) error {
	c, what := l.c, string(route)+" on "+string(box)
	c.pause(ctx, what)
	other := c.machines[slices.IndexFunc(c.machines, func(m *machine) bool { return m.id == box })].coordinator
	unanswered := protocol.Errorf(protocol.Unavailable, "cannot reach %s", other.name)
	if c.crashed() || c.cut() || other.cut() || other.crashed() {
		return unanswered
	}
	ctx = state.WithTask(ctx, c.name+"'s "+state.TaskOf(ctx))
	var err error
	switch request := request.(type) {
	case *jobs.Inquiry:
		_, err = other.Jobs.Answer(ctx, c.id, request)
	case *jobs.Errand:
		var done *jobs.Done
		done, err = other.Jobs.RunErrand(ctx, c.id, request)
		*reply.(*jobs.Done) = *done
	case *jobs.Name:
		var parcel *jobs.Parcel
		parcel, err = other.Jobs.HandOver(ctx, c.id, request)
		*reply.(*jobs.Parcel) = *parcel
	}
	c.pause(ctx, what+" answered")
	switch {
	case c.crashed() || other.crashed() || ctx.Err() != nil || errors.Is(err, state.ErrStopped):
		return unanswered
	case c.flaky():
		c.note(LostReply, c.name+", "+what)
		return unanswered
	case err != nil:
		return protocol.AsError(err, protocol.Failed)
	default:
		return nil
	}
}
