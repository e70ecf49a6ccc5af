package sim

import (
	"context"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// saveTime is preempt.grace.
const saveTime = 500 * time.Millisecond

// submissionOf is the id that a task's submitter knows. Any other name is its own.
func submissionOf(name lease.HoldID) lease.HoldID {
	id, _, _ := strings.Cut(string(name), ".")
	return lease.HoldID(id)
}

// checkSignal goes by what the clients have asked for, and not by what the store says of them.
func (w *world) checkSignal(p *process, sig syscall.Signal) {
	id := submissionOf(p.name)
	switch {
	case sig == holder.YieldSignal && !w.guests[id]:
		w.violated("%s is preempted, and has not agreed to that", string(p.name))
	case sig == holder.EndSignal && !w.cancelled[id]:
		w.violated("%s is told to end, and has not agreed to that", string(p.name))
	case !w.guests[id] && !w.cancelled[id]:
		w.violated("%s is signalled, and has not agreed to that", string(p.name))
	}
}

// heed has a keeper act on word of an eviction. end is told whether that was a preemption.
func (m *machine) heed(keeper *process, end func(yielded bool)) {
	warned := false
	keeper.onEnd = func() { end(false) }
	keeper.onYield = func() {
		if warned || !keeper.alive() {
			return
		}
		warned = true
		m.note(Preempted, string(keeper.name))
		m.after(m.upTo(saveTime), "save of "+string(keeper.name), func() {
			if keeper.alive() {
				end(true)
			}
		})
	}
}

// superviseRun lets signals end a run's command.
func (c *client) superviseRun(keeper, command *process) {
	end := func() {
		c.exit(command)
		c.exit(keeper)
	}
	keeper.onTerm, command.onTerm = end, end
	command.stubborn = c.chance(0.5)
	c.heed(keeper, func(bool) { end() })
}

// cancelRun is another client's. If it fails, the run goes on.
func (c *client) cancelRun(id lease.HoldID) {
	c.cancelled[id] = true
	err := c.call(pick(c.world, c.machines...), 10*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		return to.Box.Steadily(ctx, func() error {
			_, err := to.Holds.CancelRun(ctx, who, &protocol.CancelRun{Hold: string(id)})
			return err
		})
	})
	if err == nil {
		c.note(RunCancelled, string(id))
	}
}

// book uses its window, calls it off, or leaves it to lapse.
func (c *client) book() {
	want := c.want()
	request := protocol.Book{ID: c.id, At: time.Now().Add(c.upTo(2 * time.Second)), For: time.Second + c.upTo(2*time.Second)}
	request.Lane, request.Box, request.Count = want.Lane, want.Box, want.Count
	err := c.insist(time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		return to.Box.Steadily(ctx, func() error {
			_, err := to.Bookings.Book(ctx, who, new(request))
			return err
		})
	})
	if err == nil {
		c.note(Booked, string(c.id))
		pick(c.world, c.useBooking, c.useBooking, c.callOff, func(protocol.Book) {})(request)
	}
	// The lab is not at rest while a window is to come.
	c.sleep(time.Until(request.At.Add(request.For)))
}

func (c *client) useBooking(booked protocol.Book) {
	c.startClient(time.Until(booked.At)+c.upTo(time.Second), func(user *client) { user.runWith(booked.Want) })
}

func (c *client) callOff(booked protocol.Book) {
	c.sleep(c.upTo(2 * time.Second))
	// One that is left ends by itself.
	_ = c.call(pick(c.world, c.machines...), 10*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		_, err := to.Bookings.CallOff(ctx, who, &protocol.Release{Hold: string(booked.ID)})
		return err
	})
}

// checkAttempt is for any job's start.
func (w *world) checkAttempt(job lease.Job) {
	name := job.Hold.JobName()
	switch {
	case w.running(name) > 0:
		w.violated("two attempts at %s run at once", string(name))
	case job.Hold.Lineage.Failures > len(w.attempts[name])-w.yields[name]:
		w.violated("a preemption has cost %s a retry", string(name))
	case w.owed[name]:
		w.note(Resumed, string(name))
	}
	delete(w.owed, name)
}

// checkPreempted is for a lab at rest.
func (w *world) checkPreempted() {
	for name := range state.InOrder(w.owed) {
		if !w.cancelled[submissionOf(name)] {
			w.violated("%s was preempted, and is not tried again", string(name))
		}
	}
}
