package api

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Each connection takes a descriptor, and so does starting a job. Clients that wait for a job must not take those that it needs.

// crowd keeps the connections within a share of the coordinator's descriptors.
type crowd struct {
	net.Listener
	server *http.Server
	// slots has a token for each open connection. With none to spare, new clients wait in the socket's backlog.
	slots  chan struct{}
	closed chan struct{}
	once   sync.Once

	mu sync.Mutex
	// lasting counts the calls that stay open, and own those of each user.
	lasting int
	own     map[lease.UserID]int
	// tight says that idle connections are closed.
	tight bool
}

func newCrowd(listener net.Listener, server *http.Server) *crowd {
	// At rest, a coordinator has about half of those that are reserved open.
	const reserved, fewest = 48, 8
	limit := min(descriptorLimit(), 1<<20)
	return &crowd{
		Listener: listener, server: server, closed: make(chan struct{}), own: map[lease.UserID]int{},
		slots: make(chan struct{}, max(min(limit-reserved, limit/4*3), fewest)),
	}
}

func (c *crowd) Accept() (net.Conn, error) {
	select {
	case c.slots <- struct{}{}:
	case <-c.closed:
		return nil, net.ErrClosed
	}
	c.adjust()
	conn, err := c.Listener.Accept()
	if err != nil {
		<-c.slots
	}
	return conn, err
}

func (c *crowd) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Listener.Close()
}

// noteState is the server's ConnState.
func (c *crowd) noteState(_ net.Conn, now http.ConnState) {
	if now == http.StateClosed || now == http.StateHijacked {
		<-c.slots
	}
}

// adjust closes idle connections while more than half of the slots are taken.
func (c *crowd) adjust() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if tight := len(c.slots) > cap(c.slots)/2; tight != c.tight {
		c.tight = tight
		c.server.SetKeepAlivesEnabled(!tight)
	}
}

// need is how much a call needs to stay open, as the eighths of the slots that such calls may fill.
type need int

const (
	// A client that wants news asks again in a moment. A waiter that is not connected gets no card.
	forNews  need = 4
	forCards need = 6
	// A user who has few open gets in after that too.
	forFew need = 7
)

// lasts serves a call that stays open, if there is room, and otherwise has instead answer it at once.
func (c *crowd) lasts(n need, serve, instead handler) handler {
	return func(ctx context.Context, who peer.Peer, body []byte, send func(protocol.Message)) error {
		if admitted := c.enter(who.User.ID, n); !admitted {
			return instead(ctx, who, body, send)
		}
		defer c.leave(who.User.ID)
		return serve(ctx, who, body, send)
	}
}

func (c *crowd) enter(user lease.UserID, n need) (admitted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.own[user] < max(1, cap(c.slots)/16) {
		n = forFew
	}
	if c.lasting >= cap(c.slots)*int(n)/8 {
		return false
	}
	c.lasting++
	c.own[user]++
	return true
}

func (c *crowd) leave(user lease.UserID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lasting--
	c.own[user]--
}

func crowded() error {
	return protocol.Errorf(protocol.Unavailable, "the coordinator has as many waiting clients as its limit of %d open files allows", descriptorLimit()).
		With("a job from dibs submit needs no client", "to allow more, have the coordinator restarted under a higher ulimit -n (running jobs carry on)")
}

func turnAway(context.Context, peer.Peer, []byte, func(protocol.Message)) error { return crowded() }
