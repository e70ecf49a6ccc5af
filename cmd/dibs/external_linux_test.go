//go:build etcd

// These tests need an etcd server on the PATH.

package main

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

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// ownEtcd is a server that a lab ran before it had dibs. It demands client certificates.
type ownEtcd struct {
	*box
	clients, peers string
	process        *process
}

// certify writes NAME.pem and NAME.key for one certificate that is its own CA.
func (b *box) certify(name, address string) {
	b.t.Helper()
	host, _, _ := net.SplitHostPort(address)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(b.t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.ParseIP(host)}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err1 := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secret, err2 := x509.MarshalPKCS8PrivateKey(key)
	must(b.t, errors.Join(err1, err2))
	b.write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	b.write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})))
}

func newOwnEtcd(t *testing.T, env ...string) *ownEtcd {
	t.Helper()
	e := &ownEtcd{box: newBox(t, append([]string{labTTL}, env...)...), clients: loopback(), peers: loopback()}
	e.certify("etcd", e.clients)
	e.up()
	return e
}

func (e *ownEtcd) up() {
	e.t.Helper()
	clients, peers := "https://"+e.clients, "http://"+e.peers
	e.process = e.spawn(e.command("etcd", "--data-dir", "etcd-data", "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers,
		"--cert-file", "etcd.pem", "--key-file", "etcd.key", "--trusted-ca-file", "etcd.pem", "--client-cert-auth")).says("ready to serve client requests")
}

func (e *ownEtcd) down() { e.kill(e.process.identity) }

func (e *ownEtcd) settings(prefix string) []string {
	return []string{
		// The first endpoint is a member that is down.
		"DIBS_STORE_ENDPOINTS=" + loopback() + ",https://" + e.clients, "DIBS_STORE_PREFIX=" + prefix,
		"DIBS_STORE_CA_FILE=" + e.path("etcd.pem"), "DIBS_STORE_CERT_FILE=" + e.path("etcd.pem"), "DIBS_STORE_KEY_FILE=" + e.path("etcd.key"),
	}
}

func (e *ownEtcd) member(name string) *box {
	e.t.Helper()
	b := e.sibling(name, e.settings("/gpus/")...).serve()
	b.awaitCard(name+"/0", lease.CardFree)
	return b
}

func (e *ownEtcd) client() *clientv3.Client {
	e.t.Helper()
	secure, err := transport.TLSInfo{TrustedCAFile: e.path("etcd.pem"), CertFile: e.path("etcd.pem"), KeyFile: e.path("etcd.key")}.ClientConfig()
	must(e.t, err)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://" + e.clients}, TLS: secure, Logger: zap.NewNop()})
	must(e.t, err)
	e.t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestExternalEtcdCarriesALabUnderItsPrefix(t *testing.T) {
	e := newOwnEtcd(t)
	etcd := e.client()
	theirs, err := etcd.Put(t.Context(), "/dibs/format", "somebody else's")
	must(t, err)

	atlas := e.sibling("atlas").serve()
	atlas.dibs(0, "run", "--lane", "old", "--", "true")
	atlas.hold("kept")
	atlas.dibs(0, "stop")
	atlas.with(e.settings("/gpus")...).serve()
	borg := e.member("borg")
	equal(t, "the holder", borg.awaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "kept")
	equal(t, "the history", borg.past(), "old")
	borg.enqueue("next", "--box", "atlas")

	// Started from a shell without the settings, it stays in the lab.
	atlas.dibs(0, "stop")
	atlas.serve().end("kept")
	atlas.startsAlone("next")
	lab := borg.members()
	equal(t, "the store", lab.Store, protocol.ExternalStore)
	equal(t, "the failures survived", lab.Survives, nil)
	borg.dibs(exitUsage, "lab", "invite").says("store.endpoints")

	apart := e.sibling("apart", e.settings("/other")...).serve()
	apart.awaitCard("apart/0", lease.CardFree)
	equal(t, "the boxes of the other lab", len(apart.status().Boxes), 1)
	keys, err := etcd.Get(t.Context(), "", clientv3.WithPrefix())
	must(t, err)
	for _, kv := range keys.Kvs {
		if key := string(kv.Key); !strings.HasPrefix(key, "/gpus/dibs/") && !strings.HasPrefix(key, "/other/dibs/") && kv.ModRevision != theirs.Header.Revision {
			t.Errorf("%s was written", key)
		}
	}

	twin := e.sibling("twin", append(e.settings("/gpus"), "DIBS_BOX=borg")...).serve()
	twin.dibs(exitFailed, "check").says("already has a box named borg")
	twin.dibs(0, "lab", "rename", "twin")
	borg.awaitCard("twin/0", lease.CardFree)
	borg.dibs(0, "lab", "remove", "twin")
	twin.await("it stays out", func() bool { return strings.Contains(twin.dibs(0, "status").stdout(), "was removed") })
	atlas.end("next")
	atlas.awaitCard("atlas/0", lease.CardFree)
	contains(t, atlas.dibs(0, "lab", "leave").stdout(), "take store.endpoints out")
	equal(t, "the boxes left", len(borg.status().Boxes), 1)
}

func TestExternalEtcdIsNeverAskedForMoreCardsThanItCanCommit(t *testing.T) {
	e := newOwnEtcd(t)
	b := e.sibling("atlas", append(e.settings("/gpus"), "DIBS_CARDS=250")...).serve()
	b.awaitCard("atlas/0", lease.CardFree)
	b.dibs(exitUsage, "run", "--gpus", "200", "--", "true").says("at most 100 cards")
	// These are due at once.
	b.dibs(0, "drain")
	b.submit("job", "--gpus", "100")
	run := b.enqueue("run", "--gpus", "100")
	b.dibs(0, "resume")
	b.started("job")
	b.started("run")
	next := b.enqueue("next", "--gpus", "100")
	b.end("job", "run", "next")
	run.exits(0)
	next.exits(0)
	b.dibs(0, "wait", "job")
}

func TestExternalEtcdThatRefusesSaysWhy(t *testing.T) {
	e := newOwnEtcd(t)
	e.certify("other", e.clients)
	for cause, env := range map[string][]string{
		"unknown authority":    {"DIBS_STORE_CA_FILE=" + e.path("other.pem")},
		"client's certificate": {"DIBS_STORE_CERT_FILE=", "DIBS_STORE_KEY_FILE="},
		"no such file":         {"DIBS_STORE_KEY_FILE=" + e.path("missing.key")},
	} {
		e.sibling(cause[:2], append(e.settings("/gpus"), env...)...).serve().dibs(exitCannotDecide, "run", "--no-wait", "--", "true").says(e.clients, cause)
	}
	keys, err := e.client().Get(t.Context(), "", clientv3.WithPrefix())
	must(t, err)
	equal(t, "the keys written", keys.Count, 0)
}

func TestExternalEtcdThatForgetsFreesNothing(t *testing.T) {
	e := newOwnEtcd(t, "DIBS_CARDS=2")
	atlas, borg := e.member("atlas"), e.member("borg")
	atlas.dibs(0, "run", "--lane", "old", "--", "true")
	atlas.dibs(0, "lab", "backup", "lab.dibs")
	e.down()
	atlas.dibs(exitCannotDecide, "check").says(e.clients, "connection refused")
	must(t, os.CopyFS(e.path("etcd-copy"), os.DirFS(e.path("etcd-data"))))
	e.up()
	atlas.hold("local", "--gpu", "0")
	borg.hold("remote", "--gpu", "atlas/1")
	borg.enqueue("waiter", "--box", "atlas")

	holdsStay := func() {
		t.Helper()
		borg.awaitCard("atlas/0", lease.CardHeld)
		atlas.awaitCard("atlas/1", lease.CardHeld)
		atlas.stillWaits("waiter")
	}
	e.down()
	must(t, errors.Join(os.RemoveAll(e.path("etcd-data")), os.Rename(e.path("etcd-copy"), e.path("etcd-data"))))
	e.up()
	holdsStay()
	// The first box to come back must not take the other for one that has left.
	late := atlas.coordinator()
	atlas.signal(late, syscall.SIGSTOP)
	_, err := e.client().Delete(t.Context(), "/gpus/", clientv3.WithPrefix())
	must(t, err)
	borg.await("it is back, and misses atlas", func() bool {
		status := borg.status()
		return status.Stale == nil && slices.Contains(status.Boxes, protocol.Box{Name: "atlas", State: protocol.BoxSilent, Queued: 1})
	})
	borg.stillWaits("waiter")
	atlas.signal(late, syscall.SIGCONT)
	holdsStay()

	borg.dibs(0, "lab", "restore", "lab.dibs")
	equal(t, "the history", atlas.past(), "old")
	holdsStay()
	atlas.end("local")
	equal(t, "the card", atlas.started("waiter").Cards, "atlas/0")
}

func TestExternalLabSendsJobsOnlyBetweenBoxesThatHavePorts(t *testing.T) {
	e := newOwnEtcd(t, acceptRemote)
	e.box = e.ordinary()
	atlas, borg := e.member("atlas"), e.member("borg")
	atlas.dibs(exitUsage, "submit", "--box", "borg", "--", "true").says("has no port", "dibs lab set --listen")
	for _, b := range []*box{atlas, borg} {
		b.dibs(0, "lab", "set", "--listen", b.address())
	}
	borg.dibs(0, "stop")
	borg.serve().awaitCard("borg/0", lease.CardFree)
	atlas.with("TOKEN=hunter2").dibs(0, "submit", "--id", "remote", "--box", "borg", "--", "sh", "-c", "echo $TOKEN $DIBS_GPUS")
	atlas.dibs(0, "wait", "remote")
	equal(t, "the log", atlas.dibs(0, "logs", "remote").stdout(), "hunter2 borg/0\n")
	stored, err := e.client().Get(t.Context(), "", clientv3.WithPrefix())
	must(t, err)
	equal(t, "whether etcd has the secret", strings.Contains(fmt.Sprint(stored.Kvs), "hunter2"), false)

	_, stranger, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	contains(t, borg.alert("lab", selfSigned(t, stranger)), "bad certificate")
}
