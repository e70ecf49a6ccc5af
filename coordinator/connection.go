package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// outage is a time without the store. The daemon then keeps its last known state, writes nothing, and grants nothing.
type outage struct {
	err error
	// confirmed is false while an election or a change of store may be all that it is. Nobody is refused yet.
	confirmed bool
	began     time.Time
}

// A command that cannot wait hears of a lost quorum within 5 s, and yet outlasts an election.
// After a call that timed out there is time for a quick try only.
const (
	quickTry       = 1200 * time.Millisecond
	fullTry        = 3 * time.Second
	outagePatience = 4 * time.Second
)

var errDisconnected = fmt.Errorf("cannot reach the store: %w", store.ErrUnreachable)

func unreachable(cause error) error {
	if _, explained := errors.AsType[*protocol.Error](cause); explained {
		return cause
	}
	return protocol.Errorf(protocol.Unavailable, "%w", cause).With("to see what is wrong:  dibs doctor")
}

// lose begins an outage. keepInTouch ends it.
func (d *daemon) lose(cause error) {
	if d.outage == nil {
		d.conn.Close()
		d.outage = &outage{err: unreachable(cause), began: time.Now()}
	}
}

func (d *daemon) connect(patience time.Duration) (*lab.Conn, *store.Store, error) {
	conn, err := d.link.Connect(d.life, patience)
	if err != nil {
		return nil, nil, err
	}
	s, err := store.Open(d.life, conn.Client, conn.Options)
	if err == nil {
		if err = checkNoTwin(d.life, s, d.link.Identity().ID); err == nil {
			return conn, s, nil
		}
		s.Close()
	}
	conn.Close()
	return nil, nil, err
}

// checkNoTwin stops a machine that was cloned from a member. It would take the original's running jobs for those of an earlier boot, and free their cards.
func checkNoTwin(ctx context.Context, s *store.Store, self lease.BoxID) error {
	state, err := s.Sync(ctx)
	if err != nil {
		return err
	}
	if other, up := state.Up[self]; up && other.Boot != holder.Boot() {
		return protocol.Errorf(protocol.Unavailable, "another machine, or this one before it rebooted, still speaks as %s", state.Boxes[self].Name).
			With("after a reboot this passes within lease_ttl", "if this box's data folder is a copy of that one's, run dibs stop, and move the folder aside")
	}
	return nil
}

// attach ends an outage. The next step reconciles the store with the journal.
func (d *daemon) attach(conn *lab.Conn, s *store.Store) {
	if d.store != nil {
		s.Inherit(d.store)
	} else {
		d.started = time.Now()
	}
	if d.outage != nil && d.outage.confirmed {
		d.log.Info("the store answers again")
	}
	d.conn, d.store, d.outage, d.reconciled, d.remembered = conn, s, nil, 0, recollection{}
	d.cards.asked, d.cards.answered = 0, 0
	d.heard.Store(new(time.Now()))
	d.assume(d.link.Identity())
	d.folders.MarkMember(d.link.Shared())
}

// keepInTouch follows the store, and connects again whenever it is lost. conn is nil if there has been no connection yet.
func (d *daemon) keepInTouch(conn *lab.Conn, s *store.Store) {
	for patience := fullTry; d.life.Err() == nil; {
		if conn != nil {
			d.followStore(conn, s)
			patience = min(max(quickTry, fullTry+quickTry/2-time.Since(*d.heard.Load())), fullTry)
		}
		began, shared := time.Now(), d.link.Shared()
		var err error
		if conn, s, err = d.connect(patience); err == nil {
			d.update(func() { d.attach(conn, s); _ = d.sync() })
			continue
		}
		if conn, patience = nil, fullTry; !shared && !d.link.Shared() && !errors.Is(err, store.ErrUnreachable) {
			d.stop(storeFailure(d.folders.Layout, err))
		}
		pause := time.Second - time.Since(began)
		d.update(func() {
			if errors.Is(err, store.ErrUnreachable) && time.Since(d.outage.began) < quickTry {
				pause = 0 // the new connection was cut too
				return
			}
			if !d.outage.confirmed {
				d.log.Warn("cannot reach the store", "error", err)
				d.remember(true)
			}
			d.outage.err, d.outage.confirmed = unreachable(err), true
		})
		select {
		case <-time.After(pause):
		case <-d.life.Done():
		}
	}
}

// followStore returns once the connection has ended. A pulse finds one that has gone quiet.
func (d *daemon) followStore(conn *lab.Conn, s *store.Store) {
	ctx, cancel := context.WithCancel(conn.Client.Ctx())
	defer context.AfterFunc(d.life, cancel)()
	var pulsing sync.WaitGroup
	pulsing.Go(func() {
		for d.link.Shared() && d.pulse(ctx, conn, s) == nil {
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	})
	for ctx.Err() == nil {
		select {
		case <-s.Changed():
			d.update(func() {})
		case <-ctx.Done():
		}
	}
	pulsing.Wait()
	d.update(func() {
		d.lose(errDisconnected)
		s.Close()
	})
}

func (d *daemon) pulse(ctx context.Context, conn *lab.Conn, s *store.Store) error {
	err := s.Pulse(ctx)
	if err == nil {
		d.heard.Store(new(time.Now()))
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		conn.Close()
	}
	return err
}

// catchUp returns once the state has every change that any box made before the call, or with the outage that prevents it.
func (d *daemon) catchUp(ctx context.Context) error {
	deadline := time.Now().Add(outagePatience)
	for {
		var conn *lab.Conn
		var s *store.Store
		var lost error
		err := d.await(ctx, time.Until(deadline), func() bool {
			if conn, s, lost = d.conn, d.store, nil; d.outage != nil {
				lost = d.outage.err
			}
			return d.outage == nil || d.outage.confirmed
		})
		if err != nil || lost != nil || !d.link.Shared() {
			return errors.Join(err, lost)
		}
		pulsing, cancel := context.WithTimeout(ctx, max(time.Until(deadline), 500*time.Millisecond))
		err = d.pulse(pulsing, conn, s)
		if cancel(); err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// steadily catches up and then acts, and does both again if the connection is lost meanwhile.
// That happens at each election, and is no reason to fail a command. act must be safe to repeat.
func (d *daemon) steadily(ctx context.Context, act func() error) error {
	const mostTries = 4
	for try := 1; ; try++ {
		if err := d.catchUp(ctx); err != nil {
			return err
		}
		if err := act(); !errors.Is(err, store.ErrUnreachable) {
			return err
		} else if try == mostTries {
			return unreachable(err)
		}
	}
}

// await runs done in turn after each pass, until it returns true or patience runs out.
func (d *daemon) await(ctx context.Context, patience time.Duration, done func() bool) error {
	for expiry := time.After(patience); ; {
		var passed chan struct{}
		err := d.inTurn(ctx, func() error {
			if !done() {
				passed = d.passed
			}
			return nil
		})
		if passed == nil {
			return err
		}
		select {
		case <-passed:
		case <-expiry:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// recollection says when the state was last copied to disk.
type recollection struct {
	revision int64
	next     time.Time
}

// remember copies the state to disk, for a start without a quorum. A large state is copied less often.
func (d *daemon) remember(now bool) {
	if !d.link.Shared() || d.reconciled == 0 || !now && (d.state.Revision == d.remembered.revision || time.Now().Before(d.remembered.next)) {
		return
	}
	began := time.Now()
	records, heard := d.state.Records(), *d.heard.Load()
	d.remembered = recollection{revision: d.state.Revision, next: began.Add(max(2*time.Second, 200*time.Since(began)))}
	select {
	case <-d.recollections:
	default:
	}
	d.recollections <- func() {
		if err := d.link.Remember(records, heard); err != nil && d.link.Shared() {
			d.log.Warn("cannot keep the last known state", "error", err)
		}
	}
}
