package lab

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

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// knock returns the box's answer to one request, or the error of the attempt.
func knock(b *harness.Box, secure *tls.Config, route, body string) string {
	b.T.Helper()
	request, err := http.NewRequestWithContext(b.T.Context(), http.MethodPost, "https://"+b.Address()+route, strings.NewReader(body))
	harness.Must(b.T, err)
	response, err := (&http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return string(answer)
}

// alert returns what a service says to a caller that then waits for it to speak.
func alert(b *harness.Box, service string, certificates ...tls.Certificate) string {
	b.T.Helper()
	conn, err := harness.DialTLS(harness.Presenting(service, certificates...))(b.T.Context(), b.Address())
	harness.Must(b.T, err)
	defer func() { _ = conn.Close() }()
	harness.Must(b.T, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, err = conn.Read(make([]byte, 1))
	return fmt.Sprint(err)
}

// selfSigned is a certificate that no CA has signed.
func selfSigned(t *testing.T, key ed25519.PrivateKey) tls.Certificate {
	t.Helper()
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	harness.Must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func TestStrangersAreRefusedAndNothingIsWritten(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_LEASE_TTL=1h")
	used, expired := atlas.Invite(), strings.TrimSpace(atlas.Dibs(0, "lab", "invite", "--for", "1ms").Stdout())
	atlas.Sibling("cray").Serve().Dibs(0, "lab", "join", used, "--listen", harness.Loopback(), "--never-vote")

	// Another lab's token, for a box that was once at this address.
	other := atlas.Sibling("other").Serve()
	other.Dibs(0, "lab", "init", "--listen", other.Address(), "--advertise", atlas.Address())
	foreign := other.Invite()
	for _, name := range []string{"atlas", "borg", "cray"} {
		atlas.AwaitCard(name+"/0", lease.CardFree)
	}
	etcd := atlas.Etcd(atlas.Credentials())
	atlas.Await("every box has told of its cards", func() bool {
		sights, err := etcd.Get(t.Context(), "/dibs/live/sight/", clientv3.WithPrefix())
		return err == nil && sights.Count == 3
	})
	before := atlas.Revision()

	memberKey, _ := borg.Credentials().PrivateKey.(ed25519.PrivateKey)
	for _, service := range []string{"lab", "store", "raft"} {
		harness.Contains(t, alert(atlas, service), "certificate required")
		harness.Contains(t, alert(atlas, service, other.Credentials()), "bad certificate")
		harness.Contains(t, alert(atlas, service, selfSigned(t, memberKey)), "bad certificate")
	}
	for _, route := range []string{"/hello", "/join"} {
		harness.Contains(t, knock(atlas, harness.Presenting("lab", borg.Credentials()), route, `{"protocol_version": 6}`), string(protocol.IncompatibleProtocol), "protocol 6")
	}
	dell := atlas.Sibling("dell").Serve()
	join := func(code int, token string) *harness.Process {
		return dell.Dibs(code, "lab", "join", token, "--listen", dell.Address())
	}
	join(harness.ExitNotAllowed, used).Says("the token has been used", "dibs lab invite")
	join(harness.ExitNotAllowed, expired).Says("the token expired")
	join(harness.ExitNotAllowed, foreign).Says("not the one that the token pins", "nothing was sent")
	join(harness.ExitUsage, used[:len(used)-9]).Says("cut short")
	join(harness.ExitUsage, "hello").Says("not a token")

	harness.Equal(t, "the store's revision", atlas.Revision(), before)
	harness.Equal(t, "the refused box's store", dell.Members().Store, protocol.OwnStore)
	if conn, err := net.Dial("tcp", dell.Address()); err == nil {
		t.Fatalf("the refused box keeps a port open: %v", conn.Close())
	}
}

func TestJoinThatFailsHalfwayCanBeRunAgain(t *testing.T) {
	atlas := harness.NewBox(t, harness.LabTTL).Sibling("atlas").Serve()
	var lossy atomic.Bool
	atlas.Dibs(0, "lab", "init", "--listen", atlas.Address(), "--advertise", lossyRelay(t, atlas.Address(), &lossy))
	token := atlas.Invite()
	borg := atlas.Sibling("borg", "DIBS_BOX=Atlas").Serve()
	borg.Hold("kept")
	join := func(code int, listen string) *harness.Process {
		return borg.Dibs(code, "lab", "join", token, "--listen", listen)
	}

	join(harness.ExitFailed, atlas.Address()).Says("address already in use")
	join(harness.ExitUsage, "0.0.0.0:7420").Says("--advertise")
	join(harness.ExitFailed, borg.Address()).Says("already has a box named atlas", "dibs lab rename")
	borg.Dibs(harness.ExitUsage, "lab", "rename", "..").Says("no dot or dash first")
	borg.Dibs(0, "lab", "rename", "borg")
	borg.Dibs(harness.ExitFailed, "lab", "join", token, "--listen", borg.Address(), "--advertise", harness.Loopback()).Says("atlas cannot call this box")

	lossy.Store(true)
	join(harness.ExitCannotDecide, borg.Address()).Says("run the same command again")
	harness.Equal(t, "the roles, with the answer lost", atlas.Roles(), "atlas:voter borg:client")
	borg.Crash()
	lossy.Store(false)
	borg.Serve()
	join(0, borg.Address())
	join(0, borg.Address())
	join(harness.ExitUsage, harness.Loopback()).Says("dibs lab set")
	harness.Equal(t, "the holder", atlas.AwaitCard("borg/0", lease.CardHeld).Holders[0].Lane, "kept")
	harness.Equal(t, "the cards", len(atlas.Status().Cards), 2)
}

func TestLearnersOutlastAMissedGreeting(t *testing.T) {
	atlas, _ := harness.NewPair(t)
	cray := atlas.Sibling("cray").Join(atlas, "--never-vote")
	busy := cray.Coordinator()
	changes := func(role protocol.Role) int {
		return strings.Count(atlas.Read("home-atlas/logs/coordinator.log"), "role="+string(role))
	}
	cray.Start("lab", "set", "--never-vote=false")
	atlas.Await("there is a learner", func() bool { return changes(protocol.Learner) > 0 })
	cray.Signal(busy, syscall.SIGSTOP)
	atlas.Throughout(3*time.Second, func() { harness.Equal(t, "the seats taken away", changes(protocol.Client), 0) })
	cray.Signal(busy, syscall.SIGCONT)
	atlas.AwaitRoles("atlas:voter borg:voter cray:voter")
}

func TestLeaveAndRemoveKeepTheVoterCountRight(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t)
	laptop := atlas.Sibling("laptop").Join(atlas, "--never-vote")
	dell := atlas.Sibling("dell").Join(atlas)

	atlas.Dibs(0, "run", "--lane", "before", "--", "true")
	borg.Dibs(0, "run", "--lane", "not-its-own", "--", "true")
	atlas.Hold("stays")
	atlas.Enqueue("waits")
	spanning := atlas.Reserve("--box", "borg", "--for", "1h")
	atlas.Dibs(harness.ExitNotNow, "lab", "leave").Says("shares holds", spanning)
	borg.Dibs(0, "release", spanning)
	turnedAway := borg.Enqueue("turned-away", "--box", "atlas")
	atlas.Dibs(0, "lab", "leave")
	turnedAway.Exits(harness.ExitFailed).Says("has left the lab")
	laptop.AwaitRoles("borg:voter cray:voter dell:voter laptop:client")
	harness.Equal(t, "the cards left", len(laptop.Status().Cards), 4)
	harness.Equal(t, "the lanes in the history that it took along", strings.Contains(atlas.Past(), "before") && !strings.Contains(atlas.Past(), "not-its-own"), true)
	atlas.StillWaits("waits")
	atlas.End("stays")
	atlas.StartsAlone("waits")

	cray.Crash()
	laptop.Dibs(0, "lab", "remove", "cray")
	laptop.Await("one voter is left", func() bool { return strings.Count(laptop.Roles(), "voter") == 1 })
	borg.Dibs(0, "lab", "set", "--never-vote")
	laptop.AwaitRoles("borg:client dell:voter laptop:client")
	dell.Dibs(harness.ExitNotNow, "lab", "leave").Says("no box but dell may vote")
	dell.Dibs(harness.ExitUsage, "lab", "set", "--never-vote")
	laptop.Dibs(0, "lab", "set", "--never-vote=false")
	dell.Dibs(0, "lab", "leave")
	borg.AwaitRoles("borg:client laptop:voter")
	borg.Dibs(0, "run", "--box", "laptop", "--", "true")
}

func TestLeaveFinishesThoughTheLockOutCutsOffItsReply(t *testing.T) {
	atlas := harness.NewBox(t, harness.LabTTL).Sibling("atlas").Serve()
	var slow atomic.Bool
	atlas.Dibs(0, "lab", "init", "--listen", atlas.Address(), "--advertise", slowRelay(t, atlas.Address(), &slow))
	borg := atlas.Sibling("borg").Join(atlas)
	borg.Hold("stays")
	borg.Enqueue("waits")
	slow.Store(true)
	borg.Dibs(0, "lab", "leave")
	harness.Equal(t, "the roles", atlas.Roles(), "atlas:voter")
	harness.Equal(t, "the box took itself for removed", strings.Contains(atlas.Read("home-borg/logs/coordinator.log"), "removed from its lab"), false)
	borg.StillWaits("waits")
	borg.End("stays")
	borg.StartsAlone("waits")
}

func TestRemovedBoxIsLockedOutAndKeepsItsJobs(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	borg.Hold("local")
	borg.Hold("remote", "--box", "atlas")
	waiter := borg.Enqueue("waiter")
	credentials := borg.Credentials()
	open := atlas.Etcd(credentials)
	_, err := open.Get(t.Context(), "/dibs/format")
	harness.Must(t, err)

	atlas.Dibs(harness.ExitUsage, "lab", "remove", "atlas").Says("dibs lab leave")
	atlas.Dibs(harness.ExitUsage, "lab", "remove", "nobody").Says("the lab has atlas, borg")
	atlas.Dibs(harness.ExitNotNow, "lab", "remove", "borg").Says("lane local", "lane remote", "--force --reason")
	atlas.Dibs(harness.ExitUsage, "lab", "remove", "borg", "--force").Says("needs a reason")
	atlas.Dibs(0, "lab", "remove", "borg", "--force", "--reason", "sold")
	for _, e := range atlas.History() {
		harness.Equal(t, "how "+e.Lane+" ended", string(e.How)+" "+*e.ForceReason, "forced sold")
	}
	harness.Equal(t, "the history", atlas.Past(), "local remote")
	harness.Equal(t, "the cards and the queue", fmt.Sprint(len(atlas.Status().Cards), atlas.Queue()), "1")

	harness.Contains(t, alert(atlas, "store", credentials), "bad certificate")
	harness.Contains(t, alert(atlas, "raft", credentials), "bad certificate")
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := open.Get(brief, "/dibs/format"); err == nil {
		t.Fatal("its open connection still works")
	}
	waiter.Exits(harness.ExitNotAllowed).Says("removed from its lab", "dibs lab leave")
	borg.Dibs(0, "stop")
	borg.Serve().Dibs(harness.ExitNotAllowed, "run", "--", "true")
	for _, card := range borg.Status().Cards {
		harness.Equal(t, "that "+card.ID+" is free", card.State == lease.CardFree, false)
	}

	borg.Dibs(0, "lab", "leave")
	harness.Equal(t, "the holder", borg.Sees("borg/0").Holders[0].Lane, "local")
	borg.Join(atlas)
	harness.Equal(t, "the holder", atlas.AwaitCard("borg/0", lease.CardHeld).Holders[0].Lane, "local")
	harness.Contains(t, alert(atlas, "store", credentials), "bad certificate")
}

func TestRemovedBoxDoesNotCallItsIdleCardFree(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	atlas.Dibs(0, "run", "--box", "borg", "--", "true")
	borg.AwaitCard("borg/0", lease.CardFree)
	atlas.Dibs(0, "lab", "remove", "borg")
	borg.Await("it knows", func() bool { return strings.Contains(borg.Dibs(0, "status").Prose(), "removed from its lab") })
	harness.Equal(t, "its card", borg.Card(0).ID+" "+string(borg.Card(0).State), "borg/0 undecidable")
	borg.Dibs(0, "lab", "leave")
	borg.AwaitCard("borg/0", lease.CardFree)
}

func TestDoctorNamesBoxesWhoseOrderOrLimitsDiffer(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_LIMITS_LANE=2,sweep=1")
	borg.Dibs(0, "stop")
	borg.With("DIBS_LIMITS_LANE=sweep=1,2").Serve()
	harness.Equal(t, "that the same limits in another order differ", strings.Contains(atlas.Dibs(0, "doctor").Stdout(), "borg has"), false)
	borg.Dibs(0, "stop")
	borg.With("DIBS_QUEUE_ORDER=fair", "DIBS_LIMITS_USER=4").Serve()
	atlas.Await("doctor tells", func() bool { return strings.Contains(atlas.Dibs(0, "doctor").Stdout(), "borg has") })
	harness.Contains(t, atlas.Dibs(0, "doctor").Stdout(), "borg has queue.order fair", "borg has limits.user [4], and this box has limits.user []")
}

func TestCertificatesRenewThemselves(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t, "DIBS_LAB_CERT_LIFETIME=6s")
	first := cray.Credentials()
	cray.Dibs(0, "stop")
	atlas.Await("its certificate has expired", func() bool { return time.Now().After(first.Leaf.NotAfter.Add(time.Second)) })
	harness.Contains(t, alert(atlas, "store", first), "bad certificate")

	// The other two can make a quorum only with new certificates on both sides.
	borg.Crash()
	cray.Serve().Dibs(0, "run", "--box", "atlas", "--", "true")
}

func TestBoxMovesToAnotherAddress(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	atlas.Dibs(harness.ExitFailed, "lab", "set", "--advertise", harness.Loopback()).Says("borg cannot call this box")
	atlas.Dibs(0, "lab", "set", "--listen", harness.Loopback())
	atlas.Dibs(0, "stop")
	atlas.Serve()
	borg.Dibs(0, "run", "--box", "atlas", "--", "true")

	cray := atlas.Sibling("cray").Join(borg)
	cray.AwaitRoles("atlas:voter borg:voter cray:voter")
	cray.Dibs(0, "stop")
	squatter, err := net.Listen("tcp", cray.Address())
	harness.Must(t, err)
	defer func() { _ = squatter.Close() }()
	harness.Contains(t, cray.Serve().Dibs(0, "lab", "members").Stdout(), "cannot open the lab's port", "dibs lab set --listen")
	cray.Dibs(0, "lab", "set", "--listen", harness.Loopback())
	atlas.Await("the lab survives a failure again", func() bool { return *atlas.Members().Survives == 1 })
	atlas.Crash()
	borg.Dibs(0, "run", "--box", "cray", "--", "true")
}
