package memetcd_test

import (
	"flag"
	"os"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"

	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
)

func TestMain(m *testing.M) {
	// The command line can still choose another seed.
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "60")
	os.Exit(m.Run())
}

// tester is a *testing.T, a *testing.B or a *rapid.T.
type tester interface {
	Helper()
	Fatal(...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startEtcd(t *testing.T) *clientv3.Client {
	t.Helper()
	c := embed.NewConfig()
	c.Dir, c.LogLevel, c.TickMs, c.ElectionMs = t.TempDir(), "fatal", 10, 50
	c.ListenPeerUrls, c.ListenClientUrls = nil, nil
	c.UnsafeNoFsync = true
	etcd, err := embed.StartEtcd(c)
	must(t, err)
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	return v3client.New(etcd.Server)
}

func connect(t *testing.T, server *memetcd.Server, options memetcd.Options) *memetcd.Conn {
	conn := server.Client(options)
	t.Cleanup(conn.Close)
	return conn
}

// onBoth runs a test on real etcd and on the stand-in.
func onBoth(t *testing.T, test func(t *testing.T, etcd *clientv3.Client)) {
	t.Parallel()
	t.Run("etcd", func(t *testing.T) { test(t, startEtcd(t)) })
	t.Run("memetcd", func(t *testing.T) { test(t, connect(t, memetcd.New(), memetcd.Options{}).Client) })
}
