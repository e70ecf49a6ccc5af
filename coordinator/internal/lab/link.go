// Package lab connects a box to its store: its own, a lab's embedded one, or an external etcd.
// It also runs the box's side of a lab: its port, its etcd member, and the roster.
//
// It decides nothing about cards. To move a box to another store it cuts the connection,
// and the coordinator then connects again and reconciles that store with its journal.
package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/embedded"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/port"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Options configure a Link.
type Options struct {
	Folders folders.Layout
	Config  config.Config
	Log     *slog.Logger
	// Routes are the coordinator's own, for the other boxes.
	Routes map[protocol.Route]http.Handler
	// Fatal is called when the etcd in a folder cannot go on. It must not return.
	Fatal func(dir string, cause error)
}

// Link is safe for concurrent use.
type Link struct {
	Options
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	port    *port.Port
	service *http.Server

	identity    atomic.Pointer[folders.Identity]
	certificate atomic.Pointer[tls.Certificate]
	conn        atomic.Pointer[Conn]

	// saving orders the changes to membership.
	saving     sync.Mutex
	membership atomic.Pointer[membership]
	// changed is closed, and replaced, after each of them.
	changed atomic.Pointer[chan struct{}]

	// moving is held to connect, and to move the box to another store. It guards own.
	moving fifoLock
	own    *embedded.Server

	// seating is held to open the port, and to start or stop member. Take it after moving.
	seating   fifoLock
	member    atomic.Pointer[seated]
	listening string
	// problem says why the port or the member is not running.
	problem atomic.Pointer[error]

	disk diskTimer
	// preferred is the voter that this box turned to from a slow one, or nil.
	preferred atomic.Pointer[lease.BoxID]

	// answered is when each box last answered the leader's greeting. Only steer uses it.
	answered map[lease.BoxID]time.Time
}

// fifoLock serves callers in order, and they can give up waiting for it.
type fifoLock chan struct{}

func (l fifoLock) lock(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l fifoLock) unlock() { <-l }

// Open reads what the box knows of its lab, and starts its side of it. identity is zero on a box's first start.
func Open(options Options, identity folders.Identity) (*Link, error) {
	l := &Link{Options: options, moving: make(fifoLock, 1), seating: make(fifoLock, 1), answered: map[lease.BoxID]time.Time{}}
	l.identity.Store(&identity)
	l.changed.Store(new(make(chan struct{})))
	if err := l.load(); err != nil {
		return nil, err
	}
	l.life, l.end = context.WithCancel(context.Background())
	l.port = port.New(port.Options{Certificate: l.currentCertificate, Admit: l.admit, Welcome: l.welcome})
	l.serve()
	l.tend(l.life)
	l.every(time.Second, l.tend)
	l.every(time.Second, l.steer)
	l.every(2*time.Second, l.greetSilent)
	l.every(timeDiskEvery, l.timeDisk)
	l.every(time.Second, l.yieldLead)
	l.every(2*timeDiskEvery, l.shunSlowVoter)
	l.every(min(time.Minute, max(time.Second, l.Config.Lab.SnapshotEvery)), l.snapshotIfDue)
	return l, nil
}

// every runs a chore at intervals, and after each change of membership. A box that is in no lab has no chores.
func (l *Link) every(interval time.Duration, chore func(context.Context)) {
	l.workers.Go(func() {
		for l.life.Err() == nil {
			changed := *l.changed.Load()
			var later <-chan time.Time
			if l.Shared() {
				chore(l.life)
				later = time.After(interval)
			}
			select {
			case <-later:
			case <-changed:
			case <-l.life.Done():
			}
		}
	})
}

// Close stops everything. No call may be in flight, unless its context has ended.
func (l *Link) Close() {
	l.end()
	l.workers.Wait()
	_, _ = l.moving.lock(context.Background()), l.seating.lock(context.Background())
	l.cut()
	l.stopMember()
	l.closeOwn()
	_ = l.service.Close()
	l.port.Shut()
}

// Identity says which box this is. A rename or a restore changes it, and cuts the connection.
func (l *Link) Identity() folders.Identity { return *l.identity.Load() }

// Identify records which box this is.
func (l *Link) Identify(identity folders.Identity) error {
	if err := l.Folders.WriteIdentity(identity); err != nil {
		return err
	}
	l.identity.Store(&identity)
	return nil
}

// Kind says whose etcd the box uses.
func (l *Link) Kind() protocol.StoreKind { return l.membership.Load().kind() }

// Shared reports whether the box is in a lab.
func (l *Link) Shared() bool { return l.Kind() != protocol.OwnStore }

// Problem says why this box's port or etcd member is not running, or is nil.
func (l *Link) Problem() error {
	if problem := l.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// hardQuota is etcd's own, at which it refuses every write. New work is refused at store.quota, so that the old can still end.
func hardQuota(soft config.Size) int64 { return int64(soft) / 4 * 5 }

// SoftQuota undoes hardQuota.
func SoftQuota(hard int64) int64 { return hard / 5 * 4 }

func (l *Link) startEtcd(dir string, member *embedded.Member) (*embedded.Server, error) {
	return embedded.Start(embedded.Options{
		Dir: dir, Used: l.Identity().ID != "", Quota: hardQuota(l.Config.StoreQuota), Member: member, Log: l.Log,
		Fatal: func(cause error) { l.Fatal(dir, cause) },
	})
}

// startReady starts an etcd that is its own quorum.
func (l *Link) startReady(ctx context.Context, dir string, member *embedded.Member) (*embedded.Server, error) {
	server, err := l.startEtcd(dir, member)
	if err != nil {
		return nil, err
	}
	if err := server.Await(ctx); err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}

func (l *Link) openOwn(ctx context.Context) (err error) {
	if l.own == nil {
		l.own, err = l.startReady(ctx, l.Folders.Store(), nil)
	} else if !l.own.Running() {
		err = errors.New("etcd stopped by itself; see " + l.Folders.LogFile())
	}
	return err
}

func (l *Link) closeOwn() {
	if l.own != nil {
		l.own.Close()
		l.own = nil
	}
}

// await waits for a condition on the membership.
func (l *Link) await(ctx context.Context, patience time.Duration, done func(*membership) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		changed := *l.changed.Load()
		if done(l.membership.Load()) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
