// Package port is a box's one port. It does mutual TLS, and hands each connection to the service that it names.
package port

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

// Options configure a Port. Their functions are called from many goroutines.
type Options struct {
	Certificate func() (*tls.Certificate, error)
	// Admit decides whether the owner of a certificate may use a service.
	Admit func(trust.Service, *x509.Certificate) error
	// Welcome tells Evict whether a connection that was once admitted may stay.
	Welcome func(trust.Service, *x509.Certificate) bool
}

// Port outlasts its port, so that a box can move to another address under its services.
type Port struct {
	options Options

	mu       sync.Mutex
	port     net.Listener
	services map[trust.Service]*listener
	conns    map[*Conn]struct{}
}

// New returns a port with no port.
func New(options Options) *Port {
	return &Port{options: options, services: map[trust.Service]*listener{}, conns: map[*Conn]struct{}{}}
}

// Listen opens a port in place of the last one, which stays if that fails.
func (p *Port) Listen(address string) error {
	port, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	p.swap(port)
	go p.accept(port)
	return nil
}

// Shut closes the port and every connection.
func (p *Port) Shut() {
	p.swap(nil)
	p.closeWhere(func(*Conn) bool { return true })
}

func (p *Port) swap(port net.Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.port != nil {
		_ = p.port.Close()
	}
	p.port = port
}

// Evict closes the connections that are no longer welcome.
func (p *Port) Evict() {
	p.closeWhere(func(c *Conn) bool { return !p.options.Welcome(c.service, c.Peer) })
}

func (p *Port) closeWhere(unwanted func(*Conn) bool) {
	p.mu.Lock()
	conns := make([]*Conn, 0, len(p.conns))
	for c := range p.conns {
		conns = append(conns, c)
	}
	p.mu.Unlock()
	for _, c := range conns {
		if unwanted(c) {
			_ = c.Close()
		}
	}
}

func (p *Port) accept(port net.Listener) {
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
				p.pass(raw)
			}()
		default:
			_ = raw.Close()
		}
	}
}

const patience = 5 * time.Second

func (p *Port) pass(raw net.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	secure := tls.Server(raw, &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.options.Certificate() },
		VerifyConnection: func(state tls.ConnectionState) error {
			return p.options.Admit(trust.Service(state.ServerName), state.PeerCertificates[0])
		},
	})
	if err := secure.HandshakeContext(ctx); err != nil {
		turnAway(raw)
		return
	}
	state := secure.ConnectionState()
	c := &Conn{Conn: secure, Peer: state.PeerCertificates[0], raw: raw, port: p, service: trust.Service(state.ServerName)}
	p.mu.Lock()
	l := p.services[c.service]
	p.conns[c] = struct{}{}
	p.mu.Unlock()
	// An eviction may have come during the handshake.
	if l == nil || !p.options.Welcome(c.service, c.Peer) || !l.offer(ctx, c) {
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
