package embedded

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc"

	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
)

// Peer is one member's name and address.
type Peer struct{ Name, Address string }

// Member makes a server part of a lab.
type Member struct {
	Peer
	// Others are the rest of the cluster that it joins. With none, it founds one. A server that has run before knows better.
	Others []Peer
	// etcd reads BoxFile, the certificate and its key, for each call that it makes, and so follows a renewal.
	AuthorityFile, BoxFile string
}

// PeerURL is an address as etcd's member list has it.
func PeerURL(address string) *url.URL { return &url.URL{Scheme: "https", Host: address} }

func (m *Member) configure(c *embed.Config) {
	var cluster []string
	for _, p := range append([]Peer{m.Peer}, m.Others...) {
		cluster = append(cluster, p.Name+"="+PeerURL(p.Address).String())
	}
	c.Name, c.InitialCluster, c.InitialClusterToken = m.Name, strings.Join(cluster, ","), m.Name
	if len(m.Others) > 0 {
		c.ClusterState = embed.ClusterStateFlagExisting
	}
	c.AdvertisePeerUrls = []url.URL{*PeerURL(m.Address)}
	c.PeerTLSInfo = transport.TLSInfo{CertFile: m.BoxFile, KeyFile: m.BoxFile, TrustedCAFile: m.AuthorityFile, ServerName: string(trust.RaftService)}
	// A box that trains a model is often too busy for a shorter timeout.
	c.ElectionMs = 1000
	c.MaxLearners = 3
}

// Serve offers the server to its peers and to other boxes, on listeners that have already admitted them.
func (s *Server) Serve(raft, store net.Listener) {
	peers := &http.Server{
		Handler: etcdhttp.NewPeerHandler(s.etcd.GetLogger(), s.etcd.Server), ReadTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
	}
	clients := v3rpc.Server(s.etcd.Server, nil, nil, grpc.WaitForHandlers(true), grpc.UnaryInterceptor(guardCall), grpc.StreamInterceptor(guardStream))
	go func() { _ = peers.Serve(raft) }()
	go func() { _ = clients.Serve(store) }()
	s.stopServing = func() {
		clients.Stop()
		_, _, _ = peers.Close(), raft.Close(), store.Close()
	}
}

// ID is the member's id in the cluster.
func (s *Server) ID() uint64 { return uint64(s.etcd.Server.MemberID()) }

// Leader is the id of the member that this one follows, or zero.
func (s *Server) Leader() uint64 { return s.etcd.Server.Lead() }

// Leads reports whether this member is the leader.
func (s *Server) Leads() bool { return s.Running() && s.Leader() == s.ID() }

// HandOver makes another voter the leader.
func (s *Server) HandOver(ctx context.Context, to uint64) error {
	return s.etcd.Server.MoveLeader(ctx, s.ID(), to)
}

// abdicate spares the lab an election. etcd would wait seven seconds for a successor that has just died.
func (s *Server) abdicate() {
	if !s.Leads() {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = s.etcd.Server.TryTransferLeadershipOnShutdown() // an election does as well
	}()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}
