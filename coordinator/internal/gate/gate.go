// Package gate is a box's one port. It does mutual TLS, and hands each connection to the service that it names.
package gate

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
)

// Options configure a Gate. Their functions are called from many goroutines.
type Options struct {
	Certificate func() (*tls.Certificate, error)
	// Admit decides whether the owner of a certificate may use a service.
	Admit func(trust.Service, *x509.Certificate) error
	// Welcome tells Evict whether a connection that was once admitted may stay.
	Welcome func(trust.Service, *x509.Certificate) bool
}

// Gate outlasts its port, so that a box can move to another address under its services.
type Gate struct {
	options Options

	mu       sync.Mutex
	port     net.Listener
	services map[trust.Service]*listener
	conns    map[*Conn]struct{}
}

// New returns a gate with no port.
func New(options Options) *Gate {
	return &Gate{options: options, services: map[trust.Service]*listener{}, conns: map[*Conn]struct{}{}}
}

// Listen opens a port in place of the last one, which stays if that fails.
func (g *Gate) Listen(address string) error {
	port, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	g.swap(port)
	go g.accept(port)
	return nil
}

// Shut closes the port and every connection.
func (g *Gate) Shut() {
	g.swap(nil)
	g.closeWhere(func(*Conn) bool { return true })
}

func (g *Gate) swap(port net.Listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.port != nil {
		_ = g.port.Close()
	}
	g.port = port
}

// Evict closes the connections that are no longer welcome.
func (g *Gate) Evict() {
	g.closeWhere(func(c *Conn) bool { return !g.options.Welcome(c.service, c.Peer) })
}

func (g *Gate) closeWhere(unwanted func(*Conn) bool) {
	g.mu.Lock()
	conns := make([]*Conn, 0, len(g.conns))
	for c := range g.conns {
		conns = append(conns, c)
	}
	g.mu.Unlock()
	for _, c := range conns {
		if unwanted(c) {
			_ = c.Close()
		}
	}
}

func (g *Gate) accept(port net.Listener) {
	// Strangers cannot use up the descriptors that the box's own work needs.
	const mostHandshakes = 256
	handshakes := make(chan struct{}, mostHandshakes)
	for {
		raw, err := port.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		select {
		case handshakes <- struct{}{}:
			go func() {
				defer func() { <-handshakes }()
				g.pass(raw)
			}()
		default:
			_ = raw.Close()
		}
	}
}

const patience = 5 * time.Second

func (g *Gate) pass(raw net.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	secure := tls.Server(raw, &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.options.Certificate() },
		VerifyConnection: func(state tls.ConnectionState) error {
			return g.options.Admit(trust.Service(state.ServerName), state.PeerCertificates[0])
		},
	})
	if err := secure.HandshakeContext(ctx); err != nil {
		turnAway(raw)
		return
	}
	state := secure.ConnectionState()
	c := &Conn{Conn: secure, Peer: state.PeerCertificates[0], raw: raw, gate: g, service: trust.Service(state.ServerName)}
	g.mu.Lock()
	l := g.services[c.service]
	g.conns[c] = struct{}{}
	g.mu.Unlock()
	// An eviction may have come during the handshake.
	if l == nil || !g.options.Welcome(c.service, c.Peer) || !l.offer(ctx, c) {
		_ = c.Close()
	}
}

// turnAway reads on for a moment. To close with unread data would reset the connection, and the caller would miss the alert that says why.
func turnAway(raw net.Conn) {
	_ = raw.SetReadDeadline(time.Now().Add(time.Second))
	for buffer := make([]byte, 4096); ; {
		if _, err := raw.Read(buffer); err != nil {
			_ = raw.Close()
			return
		}
	}
}
