// Package web serves a read-only page of the lab, and its metrics. It is a client of the coordinator like any other.
//
// The page is searched and rendered here, in parts, and each browser is sent the parts that have changed.
package web

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

//go:embed assets *.html
var files embed.FS

// Options configure Listen.
type Options struct {
	Client *client.Client
	// Listen is HOST:PORT. Hosts are more names that it may be reached by.
	Listen string
	Hosts  []string
	// Token is asked for if it is set. Otherwise one is made where it is needed.
	Token string
}

// Server is a page that has its port.
type Server struct {
	client   *client.Client
	listener net.Listener
	guard    guard
	// front has the first requests of each box, and keeps up with any queue. whole has them all, and lags behind a long one.
	front, whole *feed
	// reading makes those who read the history take turns.
	reading sync.Mutex
}

// Listen opens the port.
func Listen(options Options) (*Server, error) {
	host, _, err := net.SplitHostPort(options.Listen)
	if err != nil {
		return nil, protocol.Errorf(protocol.InvalidRequest, "--listen takes HOST:PORT, such as 127.0.0.1:7430, and not %.100q", options.Listen)
	}
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return nil, protocol.Errorf(protocol.Failed, "%w", err).With("choose another address:  dibs web --listen 127.0.0.1:0")
	}
	address, _ := listener.Addr().(*net.TCPAddr)
	s := &Server{client: options.Client, listener: listener, guard: newGuard(host, address, options)}
	s.front, s.whole = newFeed(s.client, protocol.Watch{Queue: rowsOnAPage}), newFeed(s.client, protocol.Watch{})
	return s, nil
}

// URL opens the page, and has the token if one is needed.
func (s *Server) URL() string { return s.guard.url() }

// Serve returns when ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	assets, err := fs.Sub(files, "assets")
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /", http.FileServerFS(assets))
	routes.HandleFunc("GET /events", s.serveEvents)
	routes.HandleFunc("GET /timeline", s.serveTimeline)
	routes.HandleFunc("GET /metrics", s.serveMetrics)
	server := &http.Server{
		Handler: s.guard.protect(routes), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
