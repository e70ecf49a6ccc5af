// Package store keeps requests, holds and history in etcd.
//
// A hold is a claim, which no lease can remove, and a vouch on the lease of the
// holder's box. An expired lease therefore leaves a hold undecidable, never free.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// timeout bounds each call to etcd. A write that runs past it may still commit.
const timeout = 5 * time.Second

// ErrConflict means that the store changed under a transaction, which wrote nothing.
var ErrConflict = errors.New("the store changed meanwhile")

// ErrFormat means that this build cannot read the store.
var ErrFormat = errors.New("unknown store format")

// Options configure a Store.
type Options struct {
	// TTL is how long vouches and presence outlast the coordinator.
	TTL time.Duration
	// KeepHistory is the number of ended holds that Maintain keeps.
	KeepHistory int
	// Defragment gives compacted space back to the disk.
	Defragment func() error
}

// Store is one coordinator's view of etcd. It is not safe for concurrent use.
type Store struct {
	etcd    *clientv3.Client
	options Options

	state    State
	revision int64
	// written is the revision of our last write, and unsure says that one may have committed unseen.
	written int64
	unsure  bool

	events    *mailbox
	stopWatch context.CancelFunc

	lease     clientv3.LeaseID
	renewed   time.Time
	compacted int64
}

// Open checks the store's format, writing it into a new store, and loads the state.
func Open(ctx context.Context, etcd *clientv3.Client, options Options) (*Store, error) {
	s := &Store{etcd: etcd, options: options, events: newMailbox(), stopWatch: func() {}}
	if err := s.checkFormat(ctx); err != nil {
		return nil, err
	}
	if err := s.reload(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// Close stops watching. The lease is left to expire.
func (s *Store) Close() { s.stopWatch() }

func (s *Store) checkFormat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A read first, because a store with a space alarm refuses any transaction that could write.
	found, err := s.etcd.Get(ctx, formatKey)
	if err != nil {
		return fmt.Errorf("cannot read the store's format: %w", err)
	}
	if len(found.Kvs) == 0 {
		_, err := s.etcd.Txn(ctx).If(absent(formatKey)).Then(clientv3.OpPut(formatKey, strconv.Itoa(Format)), clientv3.OpPut(epochKey, rand.Text())).Commit()
		if err != nil {
			return fmt.Errorf("cannot write the store's format: %w", err)
		}
		return s.checkFormat(ctx)
	}
	if format := string(found.Kvs[0].Value); format != strconv.Itoa(Format) {
		return fmt.Errorf("%w %q: this dibs reads format %d, so use the newer dibs that wrote it", ErrFormat, format, Format)
	}
	return nil
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }
func exists(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), ">", 0) }
