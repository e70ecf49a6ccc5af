package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/daemon"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/gpu"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
)

// coordinator is one life of a box's daemon. Once it has crashed, nothing that it does has any effect.
type coordinator struct {
	*daemon.Daemon
	*machine
	dead atomic.Bool
	// effectsLeft counts down to a crash, if it is above zero.
	effectsLeft int
	locked      atomic.Bool
	conn        *memetcd.Conn
	// unflushed and granted are the journal's, and unordered are the keepers that wait for their orders.
	unflushed map[lease.HoldID]journal.Entry
	granted   map[lease.HoldID]bool
	unordered []*process
}

var errCrashed = errors.New("the coordinator has crashed")

func (m *machine) startCoordinator() {
	if m.coordinator != nil && !m.coordinator.crashed() || m.finished {
		return
	}
	c := &coordinator{machine: m, unflushed: map[lease.HoldID]journal.Entry{}, granted: map[lease.HoldID]bool{}}
	log := slog.New(slog.DiscardHandler)
	if m.log != nil {
		log = slog.New(slog.NewTextHandler(m.log, nil)).With("box", m.name)
	}
	settings := config.Config{LeaseTTL: leaseTTL, QueueLimit: 100, ProbeTimeout: 2 * time.Second, Jobs: config.Jobs{AcceptRemote: true}}
	if !m.probed {
		settings.Cards = m.cards
	}
	c.Daemon = daemon.New(state.Options{
		Config: settings, Policy: m.policy, Log: log, Host: processes{c}, Scheduler: c, Resources: lease.Resources{CPUs: cores, RAM: 8 << 10}, Cores: "0-1",
		Intact: func() error { return nil }, Unusable: func(err error) error { return err },
	})
	m.coordinator = c
	c.Go(state.WithTask(c.Box.Life, "main"), c.serve)
}

func (c *coordinator) serve() {
	// If this fails, the box has stopped.
	_ = c.Box.Open(func(tx *state.Tx) error {
		if err := tx.Connect(link{c}); err != nil {
			return err
		}
		return c.Open(tx, daemon.Machine{Journal: journalFiles{c: c}, Spool: spoolFiles{c: c}, Keepers: keepers{c}, Marks: noMarks{}, Prober: prober{c}})
	})
	<-c.Box.Life.Done()
	c.Close()
	c.pause(context.Background(), "exit")
	if !c.crashed() {
		_ = journalFiles{c: c}.Flush() // as a real one that stops, it exits all the same
		c.crash()
	}
}

func (c *coordinator) crashed() bool { return c != nil && c.dead.Load() }

// crash ends the process. The box's next command starts another.
func (c *coordinator) crash() {
	if c.dead.Swap(true) {
		return
	}
	c.Box.Stop(state.ErrStopped)
	if c.conn != nil {
		c.conn.Close()
	}
	for _, keeper := range c.unordered {
		c.exit(keeper)
	}
	c.after(c.upTo(pick(c.world, 50*time.Millisecond, 5*time.Second)), c.name+" starts", c.startCoordinator)
}

// effect follows each change that the coordinator makes outside itself.
func (c *coordinator) effect(what string) {
	if c.crashed() {
		return
	}
	c.effectsLeft--
	if c.effectsLeft == 0 && !c.mended {
		c.note(Crash, c.name+", "+what)
		c.crash()
	}
}

// pause waits for the scheduler to choose the goroutine of ctx.
func (c *coordinator) pause(ctx context.Context, what string) {
	c.wait(&step{name: c.name + " " + state.TaskOf(ctx) + ": " + what, owner: c})
}

// These three methods make it its daemon's state.Scheduler.

func (c *coordinator) Go(ctx context.Context, task func()) {
	c.add(&step{name: c.name + " " + state.TaskOf(ctx) + ": go", owner: c, take: func() { go task() }})
}

func (c *coordinator) Lock(ctx context.Context, stop <-chan struct{}) bool {
	givesUp := func() bool { return ctx.Err() != nil || stop != nil && c.Box.Life.Err() != nil }
	c.wait(&step{name: c.name + " " + state.TaskOf(ctx) + ": lock", owner: c, ready: func() bool { return !c.locked.Load() || givesUp() }})
	if givesUp() {
		return false
	}
	c.locked.Store(true)
	return true
}

func (c *coordinator) Unlock() { c.locked.Store(false) }

type noMarks struct{}

func (noMarks) MarkMember(bool)             {}
func (noMarks) MarkStore()                  {}
func (noMarks) MarkJobs(bool)               {}
func (noMarks) OtherMember() folders.Member { return folders.Member{} }
func (noMarks) OtherJobs() lease.UserID     { return "" }

// prober lists no process, as in a container, so it never covers for a mistake of the coordinator's.
type prober struct{ c *coordinator }

func (p prober) Probe(ctx context.Context, _ lease.MiB, _ gpu.Occasion) (result gpu.Result) {
	c, reading, vendor := p.c, lease.Reading{Began: time.Now(), Taken: time.Now()}, lease.Unprobed
	if c.probed {
		vendor = lease.NVIDIA
		state.Sleep(ctx, 20*time.Millisecond)
		c.pause(ctx, "probe")
		if !c.crashed() && c.flaky() {
			reading.Fault = "the tool failed"
		}
	}
	for i := range c.cards {
		card := lease.Card{Key: lease.CardKey(fmt.Sprint(c.name, "-", i)), Index: strconv.Itoa(i), Vendor: vendor}
		result.Slots = append(result.Slots, lease.Slot{Card: card, Reading: reading})
	}
	return result
}
