package port

import (
	"context"
	"crypto/x509"
	"net"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
)

// Conn is a connection that has been admitted.
type Conn struct {
	net.Conn
	Peer *x509.Certificate

	raw     net.Conn
	port    *Port
	service trust.Service
}

// Write gives up on a raft peer that has been cut off. etcd has one writer for each peer, which would wait for TCP's own limit of minutes.
func (c *Conn) Write(data []byte) (int, error) {
	if c.service == trust.RaftService {
		_ = c.SetWriteDeadline(time.Now().Add(patience))
	}
	return c.Conn.Write(data)
}

// Close sends no farewell, which could block.
func (c *Conn) Close() error {
	c.port.mu.Lock()
	delete(c.port.conns, c)
	c.port.mu.Unlock()
	return c.raw.Close()
}

type listener struct {
	conns  chan *Conn
	closed chan struct{}
	close  func()
}

// Serve returns the listener of a service, whose connections are of type *Conn. While a service has none, its callers are hung up on.
func (p *Port) Serve(service trust.Service) net.Listener {
	l := &listener{conns: make(chan *Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.services[service] = l
	return l
}

func (l *listener) offer(ctx context.Context, c *Conn) (taken bool) {
	select {
	case l.conns <- c:
		return true
	case <-l.closed:
	case <-ctx.Done():
	}
	return false
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { l.close(); return nil }
func (l *listener) Addr() net.Addr { return &net.TCPAddr{} }
