// Package embedded runs etcd inside the coordinator: alone, or as one member of a lab. It opens no port of its own.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
)

// Options configure the server.
type Options struct {
	Dir string
	// Used says that a store has been opened in Dir before, so that missing parts are damage.
	Used  bool
	Quota int64
	// Member is nil for a server that is alone.
	Member *Member
	Log    *slog.Logger
	// Fatal is called when etcd cannot go on, as after a failed disk write. It must not return.
	Fatal func(cause error)
}

// Server is a running etcd.
type Server struct {
	etcd *embed.Etcd
	dir  string
	log  fs.FileInfo
	// stopServing ends the services that Serve began.
	stopServing func()
	// mapping is held while the database's mapping must not move, or is being moved.
	mapping sync.Mutex
}

// Start does not wait for a quorum.
func Start(options Options) (s *Server, err error) {
	// A damaged database makes etcd panic, or read past the end of its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			s, err = nil, fmt.Errorf("%v", cause)
		}
	}()
	s = &Server{dir: options.Dir, stopServing: func() {}}
	// etcd would begin a new log over the old database, and then skip every write as already applied.
	logged, err := HasLog(options.Dir)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(s.database()); err == nil && options.Used && !logged {
		return nil, errors.New("its write-ahead log is missing")
	}
	if s.etcd, err = embed.StartEtcd(configure(options)); err != nil {
		return nil, err
	}
	s.log, _ = os.Stat(logFolder(s.dir))
	return s, nil
}

func configure(options Options) *embed.Config {
	c := embed.NewConfig()
	c.Dir = options.Dir
	// The name and address are fixed so that a store that is alone does not notice when the box's change.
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
	if options.Member != nil {
		options.Member.configure(c)
	}
	return c
}

// Await returns once the server accepts writes.
func (s *Server) Await(ctx context.Context) error {
	const patience = 30 * time.Second
	select {
	case <-s.etcd.Server.ReadyNotify():
		s.Shed()
		return nil
	case <-s.Stopped():
		return errors.New("etcd stopped while it was starting")
	case <-time.After(patience):
		return fmt.Errorf("etcd did not start within %v", patience)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Server) database() string { return filepath.Join(s.dir, "member", "snap", "db") }

func logFolder(dir string) string { return filepath.Join(dir, "member", "wal") }

// HasLog reports whether a server has ever run in a folder, and its log is still there.
func HasLog(dir string) (bool, error) {
	// Not wal.Exist, which takes a folder that it cannot read for an empty one.
	entries, err := os.ReadDir(logFolder(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("cannot read the write-ahead log: %w", err)
	}
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".wal" }), nil
}

// Intact fails once the log has been removed or replaced, for writes are then not durable.
func (s *Server) Intact() error {
	if now, err := os.Stat(logFolder(s.dir)); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(now, s.log) {
		return fmt.Errorf("%s was removed or replaced while the coordinator ran", logFolder(s.dir))
	}
	return nil
}

// NewClient returns a client in this process. Close it before the server.
func (s *Server) NewClient() *clientv3.Client {
	client := v3client.New(s.etcd.Server)
	client.Maintenance = guardedMaintenance{client.Maintenance}
	return client
}

// Defragment rewrites the database file. The in-process client cannot: it has no health service to notify.
func (s *Server) Defragment() error {
	s.mapping.Lock()
	defer s.mapping.Unlock()
	return s.etcd.Server.Defragment()
}

// Settle brings the database's count of free pages up to date.
// A page counts as free only a commit or two after the one that gave it up.
func (s *Server) Settle() {
	s.mapping.Lock()
	defer s.mapping.Unlock()
	for i := 0; i < 3 && s.Running(); i++ {
		s.etcd.Server.Backend().ForceCommit()
	}
}

// Shed takes the database's pages out of this process. They stay in the system's cache.
func (s *Server) Shed() {
	s.mapping.Lock()
	defer s.mapping.Unlock()
	if !s.Running() {
		return
	}
	// An open transaction keeps the mapping in place, also when a leader sends a whole new database.
	reading := s.etcd.Server.Backend().ConcurrentReadTx()
	defer reading.RUnlock()
	unpopulate(s.database())
}

// Full reports whether any member has run out of space.
func (s *Server) Full() bool {
	return slices.ContainsFunc(s.etcd.Server.Alarms(), func(a *etcdserverpb.AlarmMember) bool { return a.Alarm == etcdserverpb.AlarmType_NOSPACE })
}

// Stopped is closed when the server has stopped, for whatever reason.
func (s *Server) Stopped() <-chan struct{} { return s.etcd.Server.StopNotify() }

// Running reports whether Stopped is still open.
func (s *Server) Running() bool {
	select {
	case <-s.Stopped():
		return false
	default:
		return true
	}
}

// Close stops the server.
func (s *Server) Close() {
	s.abdicate()
	s.stopServing()
	s.mapping.Lock()
	defer s.mapping.Unlock()
	s.etcd.Server.HardStop()
	s.etcd.Close()
}
