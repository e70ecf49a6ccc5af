// Package store keeps requests, holds and history in etcd.
//
// A hold is a claim, which no lease can remove, and a vouch on the lease of the
// holder's box. An expired lease therefore leaves a hold undecidable, never free.
package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dibs-gpu/dibs/lease"
)

const (
	shortCall = 5 * time.Second
	longCall  = 30 * time.Second
)

// ErrConflict means that the store changed under a transaction, which wrote nothing.
var ErrConflict = errors.New("the store changed meanwhile")

// ErrFormat means that this build cannot read the store.
var ErrFormat = errors.New("unknown store format")

// ErrUnreachable means that etcd gave no answer. A write may have committed, or may still do so.
var ErrUnreachable = errors.New("no answer")

// ErrRefused means that etcd will never take a transaction, most often for its size, though it takes others.
var ErrRefused = errors.New("the store refuses it")

// ErrDamaged means that a record could not be decoded. A call that reads many returns the others with it.
var ErrDamaged = errors.New("cannot read the stored record")

func damaged(key string, cause error) error { return fmt.Errorf("%w %s: %w", ErrDamaged, key, cause) }

// Options configure a Store.
type Options struct {
	// TTL is how long vouches and presence outlast the coordinator.
	TTL time.Duration
	// Timeout bounds a write. The default is 5 s. Closing the client ends every call at once.
	Timeout time.Duration
	// Writer, if it is set, makes this Store's first write stop those of the box's earlier Stores that are
	// still on their way. A paused member can hold one for minutes, and it would queue a finished request again.
	Writer lease.BoxID
	// KeepHistory is the number of ended holds, and of finished jobs, that Maintain keeps. Zero leaves the history to others.
	KeepHistory int
	// Defragment gives compacted space back to the disk. Without it the etcd is somebody else's, and is not compacted either.
	Defragment func() error
	// Full, if it is set, reports whether etcd's space alarm is raised.
	Full func() bool
	// Shed, if it is set, gives back the memory that a long read has mapped in.
	Shed func()
	// Settle, if it is set, has etcd count the pages that a compaction has freed. Otherwise only later writes do.
	Settle func()
}

// Store is one coordinator's view of etcd. It is not safe for concurrent use, except where a method says so.
type Store struct {
	etcd    *clientv3.Client
	options Options

	state    State
	revision int64
	// due is the revision that Sync must reach, and unsure says that only a reload will do.
	due    atomic.Int64
	unsure bool
	epoch  atomic.Pointer[string]
	fenced bool

	events    *mailbox
	stopWatch context.CancelFunc

	// lease is nil until a write needs one.
	lease atomic.Pointer[ownLease]
	// fullSince is when a write first found the store full, or zero.
	fullSince time.Time
	upkeep    upkeep

	remembered remembered
}

// Open checks the store's format, writing it into a new store, and loads the state.
func Open(ctx context.Context, etcd *clientv3.Client, options Options) (*Store, error) {
	s := &Store{etcd: etcd, options: options, events: newMailbox(), stopWatch: func() {}}
	s.upkeep.turn = make(chan struct{}, 1)
	if err := s.reload(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// Close stops watching. The lease is left to expire.
func (s *Store) Close() { s.stopWatch() }

func (s *Store) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return bound(ctx, s.etcd, cmp.Or(s.options.Timeout, shortCall))
}

func bound(ctx context.Context, etcd *clientv3.Client, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	if etcd.Ctx().Err() != nil {
		cancel()
	}
	detach := context.AfterFunc(etcd.Ctx(), cancel)
	return ctx, func() { detach(); cancel() }
}

// failed tells a refusal, which trying again will not mend, from the lack of an answer.
func failed(action string, err error) error {
	code := status.Code(err)
	if refusal, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = refusal.Code()
	}
	if errors.Is(err, rpctypes.ErrTooManyRequests) {
		code = codes.Unavailable
	}
	if oversized(err) {
		return fmt.Errorf("cannot %s: %w (%w)", action, ErrRefused, err)
	}
	switch code {
	case codes.OK:
		return nil
	case codes.InvalidArgument, codes.ResourceExhausted, codes.PermissionDenied, codes.OutOfRange:
		return fmt.Errorf("cannot %s: %w", action, err)
	default:
		return fmt.Errorf("cannot %s: %w (%w)", action, ErrUnreachable, err)
	}
}

// oversized is true of etcd's limits on one transaction, and of gRPC's on one message.
func oversized(err error) bool {
	return errors.Is(err, rpctypes.ErrRequestTooLarge) || errors.Is(err, rpctypes.ErrTooManyOps) ||
		status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// prepare checks the store's format, writing it into a new store, and returns the epoch.
func prepare(ctx context.Context, etcd *clientv3.Client) (epoch string, err error) {
	ctx, cancel := bound(ctx, etcd, shortCall)
	defer cancel()
	// A read first, because a store with a space alarm refuses any transaction that could write.
	found, err := etcd.Txn(ctx).Then(clientv3.OpGet(formatKey), clientv3.OpGet(epochKey)).Commit()
	if err != nil {
		return "", failed("read the store's format", err)
	}
	formats, epochs := found.Responses[0].GetResponseRange().Kvs, found.Responses[1].GetResponseRange().Kvs
	if len(formats) > 0 {
		if err := checkFormat(string(formats[0].Value)); err != nil {
			return "", err
		}
		if len(epochs) > 0 {
			return string(epochs[0].Value), nil
		}
	}
	missing := absent(epochKey)
	if len(formats) == 0 {
		missing = absent(formatKey)
	}
	if _, err := etcd.Txn(ctx).If(missing).Then(clientv3.OpPut(formatKey, strconv.Itoa(Format)), newEpoch()).Commit(); err != nil {
		return "", failed("write the store's format", err)
	}
	return prepare(ctx, etcd)
}

func checkFormat(format string) error {
	if format != strconv.Itoa(Format) {
		return fmt.Errorf("%w %q: this dibs reads format %d, so use the newer dibs that wrote it", ErrFormat, format, Format)
	}
	return nil
}

func newEpoch() clientv3.Op { return clientv3.OpPut(epochKey, rand.Text()) }

// beat goes first in every transaction that writes.
func beat() clientv3.Op { return clientv3.OpPut(pulseKey, "") }

// pulseIn reads the reply to a transaction whose first step was to get pulseKey.
func pulseIn(response *clientv3.TxnResponse) int64 {
	if found := response.Responses[0].GetResponseRange().Kvs; len(found) > 0 {
		return found[0].ModRevision
	}
	return 0
}

func inEpoch(epoch string) clientv3.Cmp {
	return clientv3.Compare(clientv3.Value(epochKey), "=", epoch)
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }
func exists(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), ">", 0) }
