package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// knock returns the box's answer to one request, or the error of the attempt.
func (b *box) knock(secure *tls.Config, route, body string) string {
	b.t.Helper()
	request, err := http.NewRequestWithContext(b.t.Context(), http.MethodPost, "https://"+b.address()+route, strings.NewReader(body))
	must(b.t, err)
	response, err := (&http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return string(answer)
}

// alert returns what a service says to a caller that then waits for it to speak.
func (b *box) alert(service string, certificates ...tls.Certificate) string {
	b.t.Helper()
	conn, err := dialTLS(presenting(service, certificates...))(b.t.Context(), b.address())
	must(b.t, err)
	defer func() { _ = conn.Close() }()
	must(b.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Read(make([]byte, 1))
	return fmt.Sprint(err)
}

// selfSigned is a certificate that no CA has signed.
func selfSigned(t *testing.T, key ed25519.PrivateKey) tls.Certificate {
	t.Helper()
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func TestStrangersAreRefusedAndNothingIsWritten(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_LEASE_TTL=1h")
	used, expired := atlas.invite(), strings.TrimSpace(atlas.dibs(0, "lab", "invite", "--for", "1ms").stdout())
	atlas.sibling("cray").serve().dibs(0, "lab", "join", used, "--listen", loopback(), "--never-vote")

	// Another lab's token, for a box that was once at this address.
	other := atlas.sibling("other").serve()
	other.dibs(0, "lab", "init", "--listen", other.address(), "--advertise", atlas.address())
	foreign := other.invite()
	for _, name := range []string{"atlas", "borg", "cray"} {
		atlas.awaitCard(name+"/0", lease.CardFree)
	}
	etcd := atlas.etcd(atlas.credentials())
	atlas.await("every box has told of its cards", func() bool {
		sights, err := etcd.Get(t.Context(), "/dibs/live/sight/", clientv3.WithPrefix())
		return err == nil && sights.Count == 3
	})
	before := atlas.revision()

	memberKey, _ := borg.credentials().PrivateKey.(ed25519.PrivateKey)
	for _, service := range []string{"lab", "store", "raft"} {
		contains(t, atlas.alert(service), "certificate required")
		contains(t, atlas.alert(service, other.credentials()), "bad certificate")
		contains(t, atlas.alert(service, selfSigned(t, memberKey)), "bad certificate")
	}
	for _, route := range []string{"/hello", "/join"} {
		contains(t, atlas.knock(presenting("lab", borg.credentials()), route, `{"protocol_version": 6}`), string(protocol.IncompatibleProtocol), "protocol 6")
	}
	dell := atlas.sibling("dell").serve()
	join := func(code int, token string) *process {
		return dell.dibs(code, "lab", "join", token, "--listen", dell.address())
	}
	join(exitNotAllowed, used).says("the token has been used", "dibs lab invite")
	join(exitNotAllowed, expired).says("the token expired")
	join(exitNotAllowed, foreign).says("not the one that the token pins", "nothing was sent")
	join(exitUsage, used[:len(used)-9]).says("cut short")
	join(exitUsage, "hello").says("not a token")

	equal(t, "the store's revision", atlas.revision(), before)
	equal(t, "the refused box's store", dell.members().Store, protocol.OwnStore)
	if conn, err := net.Dial("tcp", dell.address()); err == nil {
		t.Fatalf("the refused box keeps a port open: %v", conn.Close())
	}
}

func TestJoinThatFailsHalfwayCanBeRunAgain(t *testing.T) {
	atlas := newBox(t, labTTL).sibling("atlas").serve()
	var lossy atomic.Bool
	atlas.dibs(0, "lab", "init", "--listen", atlas.address(), "--advertise", lossyRelay(t, atlas.address(), &lossy))
	token := atlas.invite()
	borg := atlas.sibling("borg", "DIBS_BOX=Atlas").serve()
	borg.hold("kept")
	join := func(code int, listen string) *process {
		return borg.dibs(code, "lab", "join", token, "--listen", listen)
	}

	join(exitFailed, atlas.address()).says("address already in use")
	join(exitUsage, "0.0.0.0:7420").says("--advertise")
	join(exitFailed, borg.address()).says("already has a box named atlas", "dibs lab rename")
	borg.dibs(exitUsage, "lab", "rename", "..").says("no dot or dash first")
	borg.dibs(0, "lab", "rename", "borg")
	borg.dibs(exitFailed, "lab", "join", token, "--listen", borg.address(), "--advertise", loopback()).says("atlas cannot call this box")

	lossy.Store(true)
	join(exitCannotDecide, borg.address()).says("run the same command again")
	equal(t, "the roles, with the answer lost", atlas.roles(), "atlas:voter borg:client")
	borg.crash()
	lossy.Store(false)
	borg.serve()
	join(0, borg.address())
	join(0, borg.address())
	join(exitUsage, loopback()).says("dibs lab set")
	equal(t, "the holder", atlas.awaitCard("borg/0", lease.CardHeld).Holders[0].Lane, "kept")
	equal(t, "the cards", len(atlas.status().Cards), 2)
}

func TestLearnersOutlastAMissedGreeting(t *testing.T) {
	atlas, _ := newPair(t)
	cray := atlas.sibling("cray").join(atlas, "--never-vote")
	busy := cray.coordinator()
	changes := func(role protocol.Role) int {
		return strings.Count(atlas.read("home-atlas/logs/coordinator.log"), "role="+string(role))
	}
	cray.start("lab", "set", "--never-vote=false")
	atlas.await("there is a learner", func() bool { return changes(protocol.Learner) > 0 })
	cray.signal(busy, syscall.SIGSTOP)
	atlas.throughout(3*time.Second, func() { equal(t, "the seats taken away", changes(protocol.Client), 0) })
	cray.signal(busy, syscall.SIGCONT)
	atlas.awaitRoles("atlas:voter borg:voter cray:voter")
}

func TestLeaveAndRemoveKeepTheVoterCountRight(t *testing.T) {
	atlas, borg, cray := newLab(t)
	laptop := atlas.sibling("laptop").join(atlas, "--never-vote")
	dell := atlas.sibling("dell").join(atlas)

	atlas.dibs(0, "run", "--lane", "before", "--", "true")
	borg.dibs(0, "run", "--lane", "not-its-own", "--", "true")
	atlas.hold("stays")
	atlas.enqueue("waits")
	spanning := atlas.reserve("--box", "borg", "--for", "1h")
	atlas.dibs(exitNotNow, "lab", "leave").says("shares holds", spanning)
	borg.dibs(0, "release", spanning)
	turnedAway := borg.enqueue("turned-away", "--box", "atlas")
	atlas.dibs(0, "lab", "leave")
	turnedAway.exits(exitFailed).says("has left the lab")
	laptop.awaitRoles("borg:voter cray:voter dell:voter laptop:client")
	equal(t, "the cards left", len(laptop.status().Cards), 4)
	equal(t, "the lanes in the history that it took along", strings.Contains(atlas.past(), "before") && !strings.Contains(atlas.past(), "not-its-own"), true)
	atlas.stillWaits("waits")
	atlas.end("stays")
	atlas.startsAlone("waits")

	cray.crash()
	laptop.dibs(0, "lab", "remove", "cray")
	laptop.await("one voter is left", func() bool { return strings.Count(laptop.roles(), "voter") == 1 })
	borg.dibs(0, "lab", "set", "--never-vote")
	laptop.awaitRoles("borg:client dell:voter laptop:client")
	dell.dibs(exitNotNow, "lab", "leave").says("no box but dell may vote")
	dell.dibs(exitUsage, "lab", "set", "--never-vote")
	laptop.dibs(0, "lab", "set", "--never-vote=false")
	dell.dibs(0, "lab", "leave")
	borg.awaitRoles("borg:client laptop:voter")
	borg.dibs(0, "run", "--box", "laptop", "--", "true")
}

func TestLeaveFinishesThoughTheLockOutCutsOffItsReply(t *testing.T) {
	atlas := newBox(t, labTTL).sibling("atlas").serve()
	var slow atomic.Bool
	atlas.dibs(0, "lab", "init", "--listen", atlas.address(), "--advertise", slowRelay(t, atlas.address(), &slow))
	borg := atlas.sibling("borg").join(atlas)
	borg.hold("stays")
	borg.enqueue("waits")
	slow.Store(true)
	borg.dibs(0, "lab", "leave")
	equal(t, "the roles", atlas.roles(), "atlas:voter")
	equal(t, "the box took itself for removed", strings.Contains(atlas.read("home-borg/logs/coordinator.log"), "removed from its lab"), false)
	borg.stillWaits("waits")
	borg.end("stays")
	borg.startsAlone("waits")
}

func TestRemovedBoxIsLockedOutAndKeepsItsJobs(t *testing.T) {
	atlas, borg := newPair(t)
	borg.hold("local")
	borg.hold("remote", "--box", "atlas")
	waiter := borg.enqueue("waiter")
	credentials := borg.credentials()
	open := atlas.etcd(credentials)
	_, err := open.Get(t.Context(), "/dibs/format")
	must(t, err)

	atlas.dibs(exitUsage, "lab", "remove", "atlas").says("dibs lab leave")
	atlas.dibs(exitUsage, "lab", "remove", "nobody").says("the lab has atlas, borg")
	atlas.dibs(exitNotNow, "lab", "remove", "borg").says("lane local", "lane remote", "--force --reason")
	atlas.dibs(exitUsage, "lab", "remove", "borg", "--force").says("needs a reason")
	atlas.dibs(0, "lab", "remove", "borg", "--force", "--reason", "sold")
	for _, e := range atlas.history() {
		equal(t, "how "+e.Lane+" ended", string(e.How)+" "+*e.ForceReason, "forced sold")
	}
	equal(t, "the history", atlas.past(), "local remote")
	equal(t, "the cards and the queue", fmt.Sprint(len(atlas.status().Cards), atlas.queue()), "1")

	contains(t, atlas.alert("store", credentials), "bad certificate")
	contains(t, atlas.alert("raft", credentials), "bad certificate")
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := open.Get(brief, "/dibs/format"); err == nil {
		t.Fatal("its open connection still works")
	}
	waiter.exits(exitNotAllowed).says("removed from its lab", "dibs lab leave")
	borg.dibs(0, "stop")
	borg.serve().dibs(exitNotAllowed, "run", "--", "true")
	for _, card := range borg.status().Cards {
		equal(t, "that "+card.ID+" is free", card.State == lease.CardFree, false)
	}

	borg.dibs(0, "lab", "leave")
	equal(t, "the holder", borg.sees("borg/0").Holders[0].Lane, "local")
	borg.join(atlas)
	equal(t, "the holder", atlas.awaitCard("borg/0", lease.CardHeld).Holders[0].Lane, "local")
	contains(t, atlas.alert("store", credentials), "bad certificate")
}

func TestRemovedBoxDoesNotCallItsIdleCardFree(t *testing.T) {
	atlas, borg := newPair(t)
	atlas.dibs(0, "run", "--box", "borg", "--", "true")
	borg.awaitCard("borg/0", lease.CardFree)
	atlas.dibs(0, "lab", "remove", "borg")
	borg.await("it knows", func() bool { return strings.Contains(borg.dibs(0, "status").stdout(), "removed from its lab") })
	equal(t, "its card", borg.card(0).ID+" "+string(borg.card(0).State), "borg/0 undecidable")
	borg.dibs(0, "lab", "leave")
	borg.awaitCard("borg/0", lease.CardFree)
}

func TestDoctorNamesBoxesWhoseOrderOrLimitsDiffer(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_LIMITS_LANE=2,sweep=1")
	borg.dibs(0, "stop")
	borg.with("DIBS_LIMITS_LANE=sweep=1,2").serve()
	equal(t, "that the same limits in another order differ", strings.Contains(atlas.dibs(0, "doctor").stdout(), "borg has"), false)
	borg.dibs(0, "stop")
	borg.with("DIBS_QUEUE_ORDER=fair", "DIBS_LIMITS_USER=4").serve()
	atlas.await("doctor tells", func() bool { return strings.Contains(atlas.dibs(0, "doctor").stdout(), "borg has") })
	contains(t, atlas.dibs(0, "doctor").stdout(), "borg has queue.order fair", "borg has limits.user [4], and this box has limits.user []")
}

func TestCertificatesRenewThemselves(t *testing.T) {
	atlas, borg, cray := newLab(t, "DIBS_LAB_CERT_LIFETIME=6s")
	first := cray.credentials()
	cray.dibs(0, "stop")
	atlas.await("its certificate has expired", func() bool { return time.Now().After(first.Leaf.NotAfter.Add(time.Second)) })
	contains(t, atlas.alert("store", first), "bad certificate")

	// The other two can make a quorum only with new certificates on both sides.
	borg.crash()
	cray.serve().dibs(0, "run", "--box", "atlas", "--", "true")
}

func TestBoxMovesToAnotherAddress(t *testing.T) {
	atlas, borg := newPair(t)
	atlas.dibs(exitFailed, "lab", "set", "--advertise", loopback()).says("borg cannot call this box")
	atlas.dibs(0, "lab", "set", "--listen", loopback())
	atlas.dibs(0, "stop")
	atlas.serve()
	borg.dibs(0, "run", "--box", "atlas", "--", "true")

	cray := atlas.sibling("cray").join(borg)
	cray.awaitRoles("atlas:voter borg:voter cray:voter")
	cray.dibs(0, "stop")
	squatter, err := net.Listen("tcp", cray.address())
	must(t, err)
	defer func() { _ = squatter.Close() }()
	contains(t, cray.serve().dibs(0, "lab", "members").stdout(), "cannot open the lab's port", "dibs lab set --listen")
	cray.dibs(0, "lab", "set", "--listen", loopback())
	atlas.await("the lab survives a failure again", func() bool { return *atlas.members().Survives == 1 })
	atlas.crash()
	borg.dibs(0, "run", "--box", "cray", "--", "true")
}
