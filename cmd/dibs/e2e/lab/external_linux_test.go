//go:build etcd

// These tests need an etcd server on the PATH.

package lab

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// ownEtcd is a server that a lab ran before it had dibs. It demands client certificates.
type ownEtcd struct {
	*harness.Box
	clients, peers string
	process        *harness.Process
}

// certify writes NAME.pem and NAME.key for one certificate that is its own CA.
func certify(b *harness.Box, name, address string) {
	b.T.Helper()
	host, _, _ := net.SplitHostPort(address)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Must(b.T, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.ParseIP(host)}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err1 := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secret, err2 := x509.MarshalPKCS8PrivateKey(key)
	harness.Must(b.T, errors.Join(err1, err2))
	b.Write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	b.Write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})))
}

func newOwnEtcd(t *testing.T, env ...string) *ownEtcd {
	t.Helper()
	e := &ownEtcd{Box: harness.NewBox(t, append([]string{harness.LabTTL}, env...)...), clients: harness.Loopback(), peers: harness.Loopback()}
	certify(e.Box, "etcd", e.clients)
	e.up()
	return e
}

func (e *ownEtcd) up() {
	e.T.Helper()
	clients, peers := "https://"+e.clients, "http://"+e.peers
	e.process = e.Spawn(e.Command("etcd", "--data-dir", "etcd-data", "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers,
		"--cert-file", "etcd.pem", "--key-file", "etcd.key", "--trusted-ca-file", "etcd.pem", "--client-cert-auth")).Says("ready to serve client requests")
}

func (e *ownEtcd) down() { e.Kill(e.process.Identity) }

func (e *ownEtcd) settings(prefix string) []string {
	return []string{
		// The first endpoint is a member that is down.
		"DIBS_STORE_ENDPOINTS=" + harness.Loopback() + ",https://" + e.clients, "DIBS_STORE_PREFIX=" + prefix,
		"DIBS_STORE_CA_FILE=" + e.Path("etcd.pem"), "DIBS_STORE_CERT_FILE=" + e.Path("etcd.pem"), "DIBS_STORE_KEY_FILE=" + e.Path("etcd.key"),
	}
}

func (e *ownEtcd) member(name string) *harness.Box {
	e.T.Helper()
	b := e.Sibling(name, e.settings("/gpus/")...).Serve()
	b.AwaitCard(name+"/0", lease.CardFree)
	return b
}

func (e *ownEtcd) client() *clientv3.Client {
	e.T.Helper()
	secure, err := transport.TLSInfo{TrustedCAFile: e.Path("etcd.pem"), CertFile: e.Path("etcd.pem"), KeyFile: e.Path("etcd.key")}.ClientConfig()
	harness.Must(e.T, err)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://" + e.clients}, TLS: secure, Logger: zap.NewNop()})
	harness.Must(e.T, err)
	e.T.Cleanup(func() { _ = client.Close() })
	return client
}

func TestExternalEtcdCarriesALabUnderItsPrefix(t *testing.T) {
	e := newOwnEtcd(t)
	etcd := e.client()
	theirs, err := etcd.Put(t.Context(), "/dibs/format", "somebody else's")
	harness.Must(t, err)

	atlas := e.Sibling("atlas").Serve()
	atlas.Dibs(0, "run", "--lane", "old", "--", "true")
	atlas.Hold("kept")
	atlas.Dibs(0, "stop")
	atlas.With(e.settings("/gpus")...).Serve()
	borg := e.member("borg")
	harness.Equal(t, "the holder", borg.AwaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "kept")
	harness.Equal(t, "the history", borg.Past(), "old")
	borg.Enqueue("next", "--box", "atlas")

	// Started from a shell without the settings, it stays in the lab.
	atlas.Dibs(0, "stop")
	atlas.Serve().End("kept")
	atlas.StartsAlone("next")
	lab := borg.Members()
	harness.Equal(t, "the store", lab.Store, protocol.ExternalStore)
	harness.Equal(t, "the failures survived", lab.Survives, nil)
	borg.Dibs(harness.ExitUsage, "lab", "invite").Says("store.endpoints")

	apart := e.Sibling("apart", e.settings("/other")...).Serve()
	apart.AwaitCard("apart/0", lease.CardFree)
	harness.Equal(t, "the boxes of the other lab", len(apart.Status().Boxes), 1)
	keys, err := etcd.Get(t.Context(), "", clientv3.WithPrefix())
	harness.Must(t, err)
	for _, kv := range keys.Kvs {
		if key := string(kv.Key); !strings.HasPrefix(key, "/gpus/dibs/") && !strings.HasPrefix(key, "/other/dibs/") && kv.ModRevision != theirs.Header.Revision {
			t.Errorf("%s was written", key)
		}
	}

	twin := e.Sibling("twin", append(e.settings("/gpus"), "DIBS_BOX=borg")...).Serve()
	twin.Dibs(harness.ExitFailed, "check").Says("already has a box named borg")
	twin.Dibs(0, "lab", "rename", "twin")
	borg.AwaitCard("twin/0", lease.CardFree)
	borg.Dibs(0, "lab", "remove", "twin")
	twin.Await("it stays out", func() bool { return strings.Contains(twin.Dibs(0, "status").Prose(), "was removed") })
	atlas.End("next")
	atlas.AwaitCard("atlas/0", lease.CardFree)
	harness.Contains(t, atlas.Dibs(0, "lab", "leave").Stdout(), "take store.endpoints out")
	harness.Equal(t, "the boxes left", len(borg.Status().Boxes), 1)
}

func TestExternalEtcdIsNeverAskedForMoreCardsThanItCanCommit(t *testing.T) {
	e := newOwnEtcd(t)
	b := e.Sibling("atlas", append(e.settings("/gpus"), "DIBS_CARDS=250")...).Serve()
	b.AwaitCard("atlas/0", lease.CardFree)
	b.Dibs(harness.ExitUsage, "run", "--gpus", "200", "--", "true").Says("at most 100 cards")
	// These are due at once.
	b.Dibs(0, "drain")
	b.Submit("job", "--gpus", "100")
	run := b.Enqueue("run", "--gpus", "100")
	b.Dibs(0, "resume")
	b.Started("job")
	b.Started("run")
	next := b.Enqueue("next", "--gpus", "100")
	b.End("job", "run", "next")
	run.Exits(0)
	next.Exits(0)
	b.Dibs(0, "wait", "job")
}

func TestExternalEtcdThatRefusesSaysWhy(t *testing.T) {
	e := newOwnEtcd(t)
	certify(e.Box, "other", e.clients)
	for cause, env := range map[string][]string{
		"unknown authority":    {"DIBS_STORE_CA_FILE=" + e.Path("other.pem")},
		"client's certificate": {"DIBS_STORE_CERT_FILE=", "DIBS_STORE_KEY_FILE="},
		"no such file":         {"DIBS_STORE_KEY_FILE=" + e.Path("missing.key")},
	} {
		e.Sibling(cause[:2], append(e.settings("/gpus"), env...)...).Serve().Dibs(harness.ExitCannotDecide, "run", "--no-wait", "--", "true").Says(e.clients, cause)
	}
	keys, err := e.client().Get(t.Context(), "", clientv3.WithPrefix())
	harness.Must(t, err)
	harness.Equal(t, "the keys written", keys.Count, 0)
}

func TestExternalEtcdThatForgetsFreesNothing(t *testing.T) {
	e := newOwnEtcd(t, "DIBS_CARDS=2")
	atlas, borg := e.member("atlas"), e.member("borg")
	atlas.Dibs(0, "run", "--lane", "old", "--", "true")
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	e.down()
	atlas.Dibs(harness.ExitCannotDecide, "check").Says(e.clients, "connection refused")
	harness.Must(t, os.CopyFS(e.Path("etcd-copy"), os.DirFS(e.Path("etcd-data"))))
	e.up()
	atlas.Hold("local", "--gpu", "0")
	borg.Hold("remote", "--gpu", "atlas/1")
	borg.Enqueue("waiter", "--box", "atlas")

	holdsStay := func() {
		t.Helper()
		borg.AwaitCard("atlas/0", lease.CardHeld)
		atlas.AwaitCard("atlas/1", lease.CardHeld)
		atlas.StillWaits("waiter")
	}
	e.down()
	harness.Must(t, errors.Join(os.RemoveAll(e.Path("etcd-data")), os.Rename(e.Path("etcd-copy"), e.Path("etcd-data"))))
	e.up()
	holdsStay()
	// The first box to come back must not take the other for one that has left.
	late := atlas.Coordinator()
	atlas.Signal(late, syscall.SIGSTOP)
	_, err := e.client().Delete(t.Context(), "/gpus/", clientv3.WithPrefix())
	harness.Must(t, err)
	borg.Await("it is back, and misses atlas", func() bool {
		status := borg.Status()
		return status.Stale == nil && slices.Contains(status.Boxes, protocol.Box{Name: "atlas", State: protocol.BoxSilent, Queued: 1})
	})
	borg.StillWaits("waiter")
	atlas.Signal(late, syscall.SIGCONT)
	holdsStay()

	borg.Dibs(0, "lab", "restore", "lab.dibs")
	harness.Equal(t, "the history", atlas.Past(), "old")
	holdsStay()
	atlas.End("local")
	harness.Equal(t, "the card", atlas.Started("waiter").Cards, "atlas/0")
}

func TestExternalLabSendsJobsOnlyBetweenBoxesThatHavePorts(t *testing.T) {
	e := newOwnEtcd(t, harness.AcceptRemote)
	e.Box = e.Ordinary()
	atlas, borg := e.member("atlas"), e.member("borg")
	atlas.Dibs(harness.ExitUsage, "submit", "--box", "borg", "--", "true").Says("has no port", "dibs lab set --listen")
	for _, b := range []*harness.Box{atlas, borg} {
		b.Dibs(0, "lab", "set", "--listen", b.Address())
	}
	borg.Dibs(0, "stop")
	borg.Serve().AwaitCard("borg/0", lease.CardFree)
	atlas.With("TOKEN=hunter2").Dibs(0, "submit", "--id", "remote", "--box", "borg", "--", "sh", "-c", "echo $TOKEN $DIBS_GPUS")
	atlas.Dibs(0, "wait", "remote")
	harness.Equal(t, "the log", atlas.Dibs(0, "logs", "remote").Stdout(), "hunter2 borg/0\n")
	stored, err := e.client().Get(t.Context(), "", clientv3.WithPrefix())
	harness.Must(t, err)
	harness.Equal(t, "whether etcd has the secret", strings.Contains(fmt.Sprint(stored.Kvs), "hunter2"), false)

	_, stranger, err := ed25519.GenerateKey(rand.Reader)
	harness.Must(t, err)
	harness.Contains(t, alert(borg, "lab", selfSigned(t, stranger)), "bad certificate")
}
