package coordinator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/internal/models"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/webhook"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// daemon is a running coordinator.
type daemon struct {
	// attributes are the coordinator's own at its start, where the system has any.
	attributes *holder.Attributes
	// loggedOut names a user for whose job no login could be kept.
	loggedOut atomic.Pointer[string]
	// leaving is set from an attempt to leave the lab until one succeeds.
	leaving atomic.Bool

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
	// link is set before the first turn is given up. heard is when the store last answered.
	link  *lab.Link
	heard atomic.Pointer[time.Time]
	// handedOff is the last hand-off.
	handedOff atomic.Pointer[handOff]
	// recollections holds the next write of the last known state.
	recollections chan func()

	// turn is a lock that a caller can give up waiting for. It guards all that follows.
	turn chan struct{}

	id      lease.BoxID
	name    string
	started time.Time
	// conn and store are the last ones, and nil before the first. state is the last known one during an outage.
	conn   *lab.Conn
	store  *store.Store
	state  *store.State
	outage *outage
	// reconciled is the load of the state that the journal was last checked against.
	reconciled int
	remembered recollection
	// member is the other user, if any, whose coordinator is this box in a lab.
	member folders.Member

	journal *journal.Journal
	// journaled has an entry for each file in the journal.
	journaled map[lease.HoldID]journalMark
	cleaning  cleaning
	// released are the endings that wait for the store.
	released map[lease.HoldID]lease.Ending
	// abandoned are the requests whose clients have left without a grant.
	abandoned map[lease.HoldID]abandonment
	// occupants are the holds on this box's cards, as of the last step.
	occupants map[lease.HoldID]lease.Hold

	cards     inventory
	waiters   map[lease.HoldID]*waiter
	absentees map[lease.HoldID]lease.Presence
	watches   map[lease.HoldID]*watch
	followers map[*follower]struct{}
	noticed   map[lease.UserID]string
	lastOrder int64
	lastWrite time.Time

	// spool is set, like link, before the first turn is given up. jobs has an entry for each of its unfinished jobs.
	spool  spool.Spool
	jobs   map[lease.HoldID]*job
	tended int
	// retracted are the jobs whose submits were refused, and whose writes may have committed all the same.
	retracted map[lease.HoldID]bool
	// strandedJobs is the other user, if any, whose coordinator has unfinished jobs. markedJobs is what this one has said of its own.
	strandedJobs lease.UserID
	markedJobs   bool
	// stall keeps every job from starting, and takes are the jobs on their way from other boxes.
	stall      setback
	takes      takes
	understudy understudy
	// drain is the journal's word on whether this box is draining.
	drain store.Drain

	locks map[string]*watchedLock
	// configured says that the config's locks are in the store.
	configured bool
	// booted is the boot time as the clock first gave it. clockStepped says that it has moved since.
	booted       time.Time
	clockStepped bool

	runtime *models.Runtime
	// unloader is held while the runtime is being asked to unload.
	unloader    sync.Mutex
	unloadAsked time.Time

	policy     lease.Policy
	turns      turns
	activities map[lease.HoldID]*activity
	webhook    *webhook.Sender
	alarms     map[string]*alarm
	// surveyed is when the lab's cards were last probed for a watcher.
	surveyed time.Time

	// plan is the last pass that found nothing to write.
	plan lease.Plan
	// rested is the revision at which the last pass found that, or zero if it could not finish.
	rested int64
	// abroad has a plan for each other box that a waiter here has asked.
	abroad []lease.Plan
	// passed is closed, and replaced, after each pass.
	passed chan struct{}
	// trouble is why the last pass could not finish.
	trouble error
}

// newDaemon returns with the turn taken, so that requests line up while the store opens.
func newDaemon(tenancy *folders.Tenancy, options Options) *daemon {
	d := &daemon{
		options:       options,
		config:        options.Config,
		log:           options.Log,
		folders:       tenancy,
		stirred:       make(chan struct{}, 1),
		turn:          make(chan struct{}, 1),
		journaled:     map[lease.HoldID]journalMark{},
		recollections: make(chan func(), 1),
		passed:        make(chan struct{}),
		abandoned:     map[lease.HoldID]abandonment{},
		occupants:     map[lease.HoldID]lease.Hold{},
		waiters:       map[lease.HoldID]*waiter{},
		absentees:     map[lease.HoldID]lease.Presence{},
		watches:       map[lease.HoldID]*watch{},
		followers:     map[*follower]struct{}{},
		locks:         map[string]*watchedLock{},
		jobs:          map[lease.HoldID]*job{},
		takes:         newTakes(),
		retracted:     map[lease.HoldID]bool{},
		booted:        holder.Booted(),
		cleaning:      cleaning{renewed: time.Now()},
		runtime:       models.New(options.Config.Runtime),
		policy:        policyOf(options.Config.Sharing),
		activities:    map[lease.HoldID]*activity{},
		webhook:       webhook.New(options.Config.Webhook, options.Log),
		alarms:        map[string]*alarm{},
		noticed:       map[lease.UserID]string{},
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
		if d.settle(); d.hurried() {
			ring(d.stirred)
		}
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

// sync is no error during an outage, or when it finds one: the state then stays as it was.
func (d *daemon) sync() error {
	if d.outage == nil && d.conn.Client.Ctx().Err() != nil {
		d.lose(errDisconnected)
	}
	if d.outage != nil {
		return nil
	}
	state, err := d.store.Sync(d.life)
	switch {
	case d.life.Err() != nil:
		return d.gone()
	case errors.Is(err, store.ErrUnreachable):
		d.lose(err)
		return nil
	case err != nil:
		return unreachable(err)
	}
	d.state = state
	if err := d.link.Heed(state.Roster); err != nil {
		d.lose(err)
	} else if d.current() {
		d.trackLocks()
	}
	return nil
}

// intact stops the daemon if a folder has been taken from under it. A lab's link looks after its own member.
func (d *daemon) intact() error {
	err := d.folders.Intact()
	if err == nil && d.conn != nil && !d.link.Shared() {
		err = d.conn.Intact()
	}
	if errors.Is(err, folders.ErrSucceeded) {
		d.log.Info("the system service is taking over")
		d.stop(errStopped)
	} else if err != nil {
		d.stop(err)
	}
	return err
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
		case write := <-d.recollections:
			write()
		case <-d.stirred:
			tick.Reset(hurried - time.Since(ticked))
		case <-tick.C:
			pause := relaxed
			_ = d.inTurn(d.life, func() error {
				if d.tick(); d.hurried() {
					pause = hurried
				}
				return d.intact()
			})
			ticked = time.Now()
			tick.Reset(pause)
		}
	}
}

func (d *daemon) hurried() bool {
	return len(d.waiters) > 0 || slices.ContainsFunc(d.state.Queue(d.id), impatient) || len(d.locks) > 0 && len(d.occupants) > 0 || d.unloading()
}

// impatient is false of the jobs that may well wait all night.
func impatient(r *lease.Request) bool { return r.Kind != lease.JobKind || !r.Expires.IsZero() }

func (d *daemon) tick() {
	if d.outage == nil {
		if err := d.checked(cmp.Or(d.store.Renew(d.life), d.store.Maintain(d.life))); err != nil && d.life.Err() == nil && d.outage == nil {
			d.log.Warn("store upkeep failed", "error", err)
		}
	}
	if d.member.User != "" {
		d.member = d.folders.OtherMember()
	}
	d.cards.news = true
	d.reviewQueue()
	d.settle()
	d.announce()
	d.probeIfDue()
	_ = d.journal.Flush() // the entries stay, for the next tick
	d.outlastCleaners()
	if !d.current() {
		return
	}
	d.mirror()
	d.dismissFollowers()
	d.raiseAlarms()
	d.remember(false)
	// Tidy up once a busy spell is over. Go would keep its memory for minutes, and the box's jobs have more use for it.
	if !d.lastWrite.IsZero() && time.Since(d.lastWrite) > 3*time.Second {
		d.lastWrite = time.Time{}
		d.sweepLifelines()
		d.folders.MarkMember(d.link.Shared())
		d.folders.MarkStore()
		go debug.FreeOSMemory()
	}
}

func (d *daemon) close() {
	if d.ready.Load() {
		d.turn <- struct{}{}
	}
	d.understudy.take(nil)
	d.workers.Wait()
	if d.ready.Load() {
		if d.remember(true); len(d.recollections) > 0 {
			(<-d.recollections)()
		}
		if err := d.leaveJournal(); err != nil {
			d.log.Error("cannot leave the journal whole", "error", err)
		}
	}
	for _, l := range d.locks {
		l.file.Close()
	}
	if d.store != nil {
		d.store.Close()
	}
	if d.link != nil {
		d.link.Close()
	}
	if d.journal != nil {
		_ = d.journal.Close()
	}
}
