// Package embedded runs a one-member etcd inside the coordinator, with no listener.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/wal"
)

// Options configure the server.
type Options struct {
	Dir string
	// Used says that a store has been opened in Dir before, so that missing parts are damage.
	Used  bool
	Quota int64
	Log   *slog.Logger
	// Fatal is called when etcd cannot go on, as after a failed disk write. It must not return.
	Fatal func(cause error)
}

// Server is a running etcd.
type Server struct {
	Client *clientv3.Client
	etcd   *embed.Etcd
}

const startTimeout = 30 * time.Second

// Start returns once the server accepts writes.
func Start(ctx context.Context, options Options) (*Server, error) {
	if err := checkWhole(options); err != nil {
		return nil, err
	}
	c := embed.NewConfig()
	c.Dir = options.Dir
	// Nothing listens here. The name and address are fixed so that the store does not notice when the box's change.
	nowhere := url.URL{Scheme: "http", Host: "127.0.0.1:0"}
	c.Name, c.InitialCluster = "dibs", "dibs="+nowhere.String()
	c.AdvertisePeerUrls, c.AdvertiseClientUrls = []url.URL{nowhere}, nil
	c.ListenPeerUrls, c.ListenClientUrls = nil, nil
	// A start waits up to five ticks for an election, and every tick costs idle CPU.
	// Calling the election early is no way out: raft panics if that meets the replay of its log.
	c.TickMs, c.ElectionMs = 100, 500
	// A write is durable once it is in the log, so the database can follow at leisure.
	c.BackendBatchInterval = time.Second
	// The raft log stays in memory until a snapshot.
	c.SnapshotCount, c.SnapshotCatchUpEntries, c.MaxWalFiles = 2000, 500, 2
	c.QuotaBackendBytes = options.Quota
	// A grant writes a guard key for each of its cards.
	c.MaxTxnOps = 2048
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(options.Log, options.Fatal))

	etcd, err := embed.StartEtcd(c)
	if err != nil {
		return nil, err
	}
	select {
	case <-etcd.Server.ReadyNotify():
		unpopulate(filepath.Join(options.Dir, "member", "snap", "db"))
		return &Server{Client: v3client.New(etcd.Server), etcd: etcd}, nil
	case <-etcd.Server.StopNotify():
		err = errors.New("etcd stopped while it was starting")
	case <-time.After(startTimeout):
		err = fmt.Errorf("etcd did not start within %v", startTimeout)
	case <-ctx.Done():
		err = ctx.Err()
	}
	etcd.Server.HardStop()
	etcd.Close()
	return nil, err
}

// checkWhole catches a lost log. etcd would begin a new one over the old
// database, and then skip every write as already applied.
func checkWhole(options Options) error {
	member := filepath.Join(options.Dir, "member")
	if _, err := os.Stat(filepath.Join(member, "snap", "db")); err == nil && options.Used && !wal.Exist(filepath.Join(member, "wal")) {
		return errors.New("its write-ahead log is missing")
	}
	return nil
}

// Defragment rewrites the database file. The in-process client cannot: it has no health service to notify.
func (s *Server) Defragment() error { return s.etcd.Server.Defragment() }

// Stopped is closed when the server has stopped, for whatever reason.
func (s *Server) Stopped() <-chan struct{} { return s.etcd.Server.StopNotify() }

// Close stops the server.
func (s *Server) Close() {
	_ = s.Client.Close() // it reports its own cancellation
	s.etcd.Close()
}
