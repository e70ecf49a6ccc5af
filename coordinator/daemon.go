package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/embedded"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/models"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// daemon is a running coordinator.
type daemon struct {
	options Options
	config  config.Config
	log     *slog.Logger
	folders *folders.Tenancy

	life    context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	ready   atomic.Bool
	// stirred tells run that its next tick may be due sooner.
	stirred chan struct{}

	// turn is a lock that a caller can give up waiting for. It guards all that follows.
	turn chan struct{}

	id      lease.BoxID
	name    string
	started time.Time
	etcd    *embedded.Server
	store   *store.Store
	state   *store.State
	journal *journal.Journal
	// journaled has an entry for each file in the journal.
	journaled map[lease.HoldID]journalMark

	cards     inventory
	waiters   map[lease.HoldID]*waiter
	absentees map[lease.HoldID]lease.Presence
	watches   map[lease.HoldID]*watch
	followers map[*follower]struct{}
	noticed   map[lease.UserID]string
	lastOrder int64
	lastWrite time.Time

	locks map[string]*watchedLock
	// booted is the boot time as the clock first gave it. clockStepped says that it has moved since.
	booted       time.Time
	clockStepped bool

	runtime *models.Runtime
	// unloader is held while the runtime is being asked to unload.
	unloader    sync.Mutex
	unloadAsked time.Time

	// plan is the last pass that found nothing to write.
	plan lease.Plan
	// trouble is why the last pass could not finish.
	trouble error
}

// newDaemon returns with the turn taken, so that requests line up while the store opens.
func newDaemon(tenancy *folders.Tenancy, options Options) *daemon {
	d := &daemon{
		options:   options,
		config:    options.Config,
		log:       options.Log,
		folders:   tenancy,
		stirred:   make(chan struct{}, 1),
		turn:      make(chan struct{}, 1),
		journaled: map[lease.HoldID]journalMark{},
		waiters:   map[lease.HoldID]*waiter{},
		absentees: map[lease.HoldID]lease.Presence{},
		watches:   map[lease.HoldID]*watch{},
		followers: map[*follower]struct{}{},
		locks:     map[string]*watchedLock{},
		booted:    holder.Booted(),
		runtime:   models.New(options.Config.Runtime),
		noticed:   map[lease.UserID]string{},
	}
	d.life, d.stop = context.WithCancelCause(context.Background())
	d.turn <- struct{}{}
	return d
}

// inTurn runs act alone, on the current state.
func (d *daemon) inTurn(ctx context.Context, act func() error) error {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-d.life.Done():
	case <-ctx.Done():
		if d.life.Err() == nil {
			return ctx.Err()
		}
	}
	if d.life.Err() != nil {
		return d.gone()
	}
	if err := d.sync(); err != nil {
		return err
	}
	return act()
}

// update makes a change in memory and then acts on it. It is for callers that nobody waits on.
func (d *daemon) update(change func()) {
	_ = d.inTurn(d.life, func() error {
		change()
		d.settle()
		return nil
	})
}

// gone is the answer of a daemon that has stopped. Unless it could not even start, the next one will do better.
func (d *daemon) gone() error {
	cause := context.Cause(d.life)
	if d.ready.Load() || errors.Is(cause, errStopped) {
		return errStopped
	}
	failure := protocol.AsError(cause, protocol.Unavailable)
	return protocol.Errorf(protocol.Unavailable, "%w", cause).With(failure.Remedies...)
}

func (d *daemon) sync() error {
	state, err := d.store.Sync(d.life)
	if d.life.Err() != nil {
		return d.gone()
	}
	if err != nil {
		return protocol.Errorf(protocol.Unavailable, "%w", err).With("to see what is wrong:  dibs doctor")
	}
	d.state = state
	d.trackLocks()
	return nil
}

func ring(bell chan<- struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

// run reacts to the store and to time until the daemon stops. No grant waits for a tick.
func (d *daemon) run() {
	const hurried = 200 * time.Millisecond
	relaxed := min(time.Second, d.config.LeaseTTL/4)
	var ticked time.Time
	tick := time.NewTimer(0)
	for {
		select {
		case <-d.life.Done():
			return
		case <-d.etcd.Stopped():
			d.stop(errors.New("etcd stopped by itself; see " + d.folders.LogFile()))
		case <-d.store.Changed():
			d.update(func() {})
		case <-d.stirred:
			tick.Reset(hurried - time.Since(ticked))
		case <-tick.C:
			pause := relaxed
			_ = d.inTurn(d.life, func() error {
				if d.tick(); len(d.state.Requests) > 0 || len(d.locks) > 0 && len(d.state.Claims) > 0 || d.unloading() {
					pause = hurried
				}
				return nil
			})
			if err := d.folders.Intact(); err != nil {
				d.stop(err)
			}
			ticked = time.Now()
			tick.Reset(pause)
		}
	}
}

func (d *daemon) tick() {
	if err := errors.Join(d.store.Renew(d.life), d.store.Maintain(d.life)); err != nil && d.life.Err() == nil {
		d.log.Warn("store upkeep failed", "error", err)
	}
	d.reviewQueue()
	d.settle()
	d.mirror()
	d.announce()
	d.dismissFollowers()
	d.probeIfDue()
	// Tidy up once a busy spell is over. Go would keep its memory for minutes, and the box's jobs have more use for it.
	if !d.lastWrite.IsZero() && time.Since(d.lastWrite) > 3*time.Second {
		d.lastWrite = time.Time{}
		d.sweepLifelines()
		go debug.FreeOSMemory()
	}
}

func (d *daemon) close() {
	if d.ready.Load() {
		d.turn <- struct{}{}
	}
	d.workers.Wait()
	for _, l := range d.locks {
		l.file.Close()
	}
	if d.store != nil {
		d.store.Close()
	}
	if d.etcd != nil {
		d.etcd.Close()
	}
	if d.journal != nil {
		_ = d.journal.Close()
	}
}
