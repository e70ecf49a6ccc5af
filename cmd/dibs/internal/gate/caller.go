package gate

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// caller is what a call shows of its maker.
type caller struct {
	// key is the hold id that it gave as its API key, if any.
	key lease.HoldID
	// process looks once for each connection. It returns zero for a process that cannot be seen.
	process func() lease.Process
}

type callerKey struct{}

func (g *Gate) withCaller(ctx context.Context, conn net.Conn) context.Context {
	process := sync.OnceValue(func() lease.Process {
		pid, found := g.finder.find(addressOf(conn.RemoteAddr()), addressOf(conn.LocalAddr()))
		if !found {
			return lease.Process{}
		}
		p, err := holder.Identify(pid)
		if err != nil {
			return lease.Process{}
		}
		return p
	})
	return context.WithValue(ctx, callerKey{}, caller{process: process})
}

func addressOf(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

func callerOf(r *http.Request, key lease.HoldID) caller {
	who, _ := r.Context().Value(callerKey{}).(caller)
	who.key = key
	return who
}

// takeKey removes each API key that has the form of a hold id, and returns one. Any other key is the server's.
func takeKey(header http.Header) (key lease.HoldID) {
	if id := lease.HoldID(header.Get("X-Api-Key")); id.Valid() {
		header.Del("X-Api-Key")
		key = id
	}
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	if id := lease.HoldID(token); id.Valid() && strings.EqualFold(scheme, "Bearer") {
		header.Del("Authorization")
		key = id
	}
	return key
}

// describe makes the note of the gate's hold.
func (c caller) describe(r *http.Request) string {
	call := fmt.Sprintf("%.10s %.100s", r.Method, r.URL.EscapedPath())
	p := c.process()
	facts, err := holder.Describe(p.PID)
	if err != nil {
		return fmt.Sprintf("%s from %s (%.60s)", call, r.RemoteAddr, r.UserAgent())
	}
	return fmt.Sprintf("%s from pid %d (%.100s, %.100s)", call, p.PID, facts.Name, facts.User)
}
