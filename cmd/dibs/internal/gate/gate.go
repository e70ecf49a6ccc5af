// Package gate is a proxy in front of a model server. A call from the holder of the server's cards passes,
// and any other takes its turn in the queue. It is a client of the coordinator like any other.
package gate

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Options configure Listen.
type Options struct {
	Client *client.Client
	// Listen is HOST:PORT, and To the server's URL.
	Listen, To string
	// Cards are those that the server uses, or none for all.
	Cards []string
	// Wait limits a call's time in the queue.
	Wait    time.Duration
	Runtime config.Runtime
}

// Gate is one that has its port.
type Gate struct {
	options  Options
	listener net.Listener
	proxy    *httputil.ReverseProxy
	finder   finder
	holders  *holders
	turns    *turns
}

// Listen checks the options, and opens the port. The gate lasts as long as ctx.
func Listen(ctx context.Context, options Options) (*Gate, error) {
	upstream, err := parseUpstream(options.To)
	if err != nil {
		return nil, err
	}
	address, err := parseAddress(options.Listen)
	if err != nil {
		return nil, err
	}
	if err := checkNoLoop(address, options); err != nil {
		return nil, err
	}
	if err := checkCards(ctx, options); err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, protocol.Errorf(protocol.Failed, "%w", err).With("choose another address:  dibs gate --listen 127.0.0.1:0")
	}
	return &Gate{
		options:  options,
		listener: listener,
		proxy:    newProxy(upstream),
		holders:  newHolders(ctx, options),
		turns:    newTurns(ctx, options),
	}, nil
}

// URL is what callers use in place of the server's.
func (g *Gate) URL() string {
	return (&url.URL{Scheme: "http", Host: g.listener.Addr().String()}).String()
}

// Serve returns when ctx ends. The gate's holds end with its process.
func (g *Gate) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:           g,
		ConnContext:       g.withCaller,
		ReadHeaderTimeout: time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(g.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The server is sent its own name as the Host, so its check against DNS rebinding has to be made here.
	if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
		fail(w, r, http.StatusForbidden, "dibs gate answers only to localhost and to loopback addresses")
		return
	}
	key := takeKey(r.Header)
	if !usesGPU(r) {
		g.forward(w, r)
		return
	}
	deadline := time.Now().Add(g.options.Wait)
	who := callerOf(r, key)
	holding, err := g.holders.identify(r.Context(), who, deadline)
	switch {
	case err != nil:
		refuse(w, r, err)
	case holding.Hold != "":
		g.forward(w, r)
	default:
		g.forwardInTurn(w, r, who, holding, deadline)
	}
}

func (g *Gate) forwardInTurn(w http.ResponseWriter, r *http.Request, who caller, holding protocol.Holding, deadline time.Time) {
	if err := readAhead(r); err != nil {
		fail(w, r, http.StatusBadRequest, "dibs gate cannot read the call: "+err.Error())
		return
	}
	t, err := g.turns.take(r.Context(), call{process: who.process(), note: who.describe(r), holding: holding, deadline: deadline})
	if err != nil {
		refuse(w, r, err)
		return
	}
	defer g.turns.leave(t)

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(t.life, cancel)()
	g.forward(openEnded{w}, r.WithContext(ctx))
}
