// Package api serves protocol 7 on the box's socket. It is the one place where clients are identified, and versions and access are checked.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/report"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Server is a running one.
type Server struct {
	box    *state.Box
	routes map[protocol.Route]handler
	server *http.Server

	mu sync.Mutex
	// stoppers are the connections of those who wait for the coordinator to be gone.
	stoppers []net.Conn
}

// identifier is in each connection's context, under peerKey.
type (
	identifier func() (peer.Peer, error)
	peerKey    struct{}
)

// Serve begins at once. Requests line up until the box is open.
func Serve(parts Parts, listener net.Listener) *Server {
	box := parts.Box
	s := &Server{box: box}
	s.server = &http.Server{
		Handler:           s,
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(box.Log.Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return box.Life },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, identifier(sync.OnceValues(func() (peer.Peer, error) { return peer.Of(conn) })))
		},
	}
	clients := newCrowd(listener, s.server)
	s.routes, s.server.ConnState = parts.routes(clients), clients.noteState
	go func() { box.Stop(s.server.Serve(clients)) }()
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	sent := false
	send := func(message protocol.Message) {
		sent = true
		// A client that has gone cancels the request.
		if encoded, ok := message.(*report.Encoded); ok {
			_, _ = w.Write(encoded.Bytes())
		} else {
			message.Stamp()
			_ = json.NewEncoder(w).Encode(message)
		}
		_ = http.NewResponseController(w).Flush()
	}
	err := s.dispatch(w, r, send)
	if err != nil && s.box.Life.Err() != nil {
		err = s.box.Gone()
	}
	if errors.Is(err, state.ErrStopped) || errors.Is(err, report.ErrCutShort) {
		panic(http.ErrAbortHandler) // a client takes a lost connection as its cue to find the next coordinator
	}
	if err != nil {
		reply := protocol.Failure{Error: protocol.AsError(err, protocol.Failed)}
		if !sent {
			w.WriteHeader(httpStatus(reply.Error.Code))
		}
		send(&reply)
	}
}

func (s *Server) dispatch(w http.ResponseWriter, r *http.Request, send func(protocol.Message)) error {
	route := protocol.Route(r.URL.Path)
	if route == protocol.RouteProbe {
		return s.probe(send)
	}
	identify, _ := r.Context().Value(peerKey{}).(identifier)
	who, err := identify()
	if err != nil {
		return protocol.Errorf(protocol.NotAllowed, "%w", err)
	}
	terms, _ := route.Terms()
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, terms.Largest))
	if err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "cannot read the request, whose limit is %d bytes: %w", terms.Largest, err)
	}
	if route == protocol.RouteStop && r.Method == http.MethodPost {
		return s.stop(w, who)
	}
	if err := checkVersion(body); err != nil {
		return err
	}
	if header := r.Header.Get(protocol.CallerHeader); header != "" {
		if who.Caller, err = protocol.ParseCaller(header); err != nil {
			return err
		}
		who.Caller.Lane = who.Lane(who.Caller.Lane)
	}
	// A hand-off waits for a withdrawal.
	if who.Caller.Listens && route != protocol.RouteWithdraw && s.box.Ready() {
		s.addNotices(r.Context(), w.Header(), who)
	}
	serve, known := s.routes[route]
	switch {
	case !known || r.Method != http.MethodPost:
		return protocol.Errorf(protocol.UnknownRoute, "this coordinator has no route %s %q", r.Method, route).With(restartRemedy)
	case terms.Access == protocol.Administrators:
		return s.administer(r.Context(), who, func() error { return serve(r.Context(), who, body, send) })
	default:
		return serve(r.Context(), who, body, send)
	}
}

func (s *Server) addNotices(ctx context.Context, reply http.Header, who peer.Peer) {
	for _, n := range s.box.Collect(ctx, who.User.Name, who.Caller.Lane) {
		if age := time.Since(n.At); age > time.Minute {
			n.Text += " (" + lease.Span(age) + " ago)"
		}
		reply.Add(protocol.NoticeHeader, url.QueryEscape(n.Text))
	}
}

func (s *Server) probe(send func(protocol.Message)) error {
	if s.box.Life.Err() != nil && errors.Is(s.box.Gone(), state.ErrStopped) {
		return state.ErrStopped
	}
	send(&protocol.Probe{Release: s.box.Release, PID: lease.PID(os.Getpid()), Ready: s.box.Ready(), Features: protocol.Supported()})
	return nil
}

func checkVersion(body []byte) error {
	var envelope protocol.Envelope
	// A version that is missing or no number stays zero, and fails the gate.
	err := json.Unmarshal(body, &envelope)
	if len(body) > 0 && !json.Valid(body) {
		return protocol.Errorf(protocol.InvalidRequest, "cannot read the request: %w", err)
	}
	return envelope.Gate()
}

func (s *Server) administer(ctx context.Context, who peer.Peer, serve func() error) error {
	if !who.Admin {
		return protocol.Errorf(protocol.NotAllowed, "only root and the user who started the coordinator may administer the lab and its boxes").
			With("to see who that is:  dibs doctor")
	}
	if err := s.box.AwaitOpen(ctx); err != nil {
		return err
	}
	err := serve()
	if errors.Is(err, store.ErrUnreachable) {
		return state.Unreachable(err)
	}
	return err
}

func httpStatus(code protocol.Code) int {
	switch code {
	case protocol.NotAllowed:
		return http.StatusForbidden
	case protocol.NotFound, protocol.JobNotFound, protocol.UnknownRoute:
		return http.StatusNotFound
	case protocol.Busy, protocol.QueueFull, protocol.StillRunning, protocol.JobIDConflict:
		return http.StatusConflict
	case protocol.Unavailable:
		return http.StatusServiceUnavailable
	case protocol.Failed:
		return http.StatusInternalServerError
	default:
		return http.StatusBadRequest
	}
}

// stop leaves its reply open until HangUp, so that the client knows when the next coordinator can start.
func (s *Server) stop(w http.ResponseWriter, who peer.Peer) error {
	if !who.Admin {
		return protocol.Errorf(protocol.NotAllowed, "only root and the user who started the coordinator may stop it").With("to see who that is:  dibs doctor")
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	reply := &protocol.Envelope{}
	reply.Stamp()
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n")
	_ = json.NewEncoder(conn).Encode(reply)
	s.mu.Lock()
	s.stoppers = append(s.stoppers, conn)
	s.mu.Unlock()
	s.box.Log.Info("asked to stop", "by", who.User.Name)
	s.box.Stop(state.ErrStopped)
	return nil
}

// ShutDown gives the requests in flight a moment to hear why.
func (s *Server) ShutDown(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = s.server.Shutdown(ctx)
	_ = s.server.Close()
}

// HangUp tells those who asked for the stop that the next coordinator can start.
func (s *Server) HangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.stoppers {
		_ = conn.Close()
	}
}
