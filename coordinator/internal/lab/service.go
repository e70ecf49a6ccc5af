package lab

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/port"
	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// The routes between boxes, which speak protocol 7 too.
const (
	routeHello    protocol.Route = "/hello"
	routeJoin     protocol.Route = "/join"
	routeCallBack protocol.Route = "/call-back"

	largestMessage = 2 * protocol.LargestSubmit
)

type (
	peerKey struct{}
	linkKey struct{}
)

func (l *Link) serve() {
	routes := http.NewServeMux()
	routes.Handle("POST "+string(routeHello), handle(l.answerHello))
	routes.Handle("POST "+string(routeJoin), handle(l.answerJoin))
	routes.Handle("POST "+string(routeCallBack), handle(l.answerCallBack))
	for route, handler := range l.Routes {
		routes.Handle("POST "+string(route), handler)
	}
	routes.Handle("/", handle(func(context.Context, *x509.Certificate, *protocol.Envelope) (*protocol.Envelope, error) {
		return nil, protocol.Errorf(protocol.UnknownRoute, "%s runs an older dibs, which cannot do that", l.Identity().Name).With(sameVersion)
	}))
	l.service = &http.Server{
		Handler: routes, ReadTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(l.Log.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return context.WithValue(l.life, linkKey{}, l) },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, conn)
		},
	}
	listener := l.port.Serve(trust.LabService)
	go func() { _ = l.service.Serve(listener) }()
}

// handle is the one place where another box's version is checked.
func handle[Request any, Reply protocol.Message](answer func(context.Context, *x509.Certificate, *Request) (Reply, error)) http.Handler {
	respond := func(w http.ResponseWriter, r *http.Request) (protocol.Message, error) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, largestMessage))
		var envelope protocol.Envelope
		if _ = json.Unmarshal(body, &envelope); err == nil && envelope.ProtocolVersion != protocol.Version {
			return nil, protocol.Errorf(protocol.IncompatibleProtocol, "the request is of protocol %d, but that box speaks protocol %d", envelope.ProtocolVersion, protocol.Version).With(sameVersion)
		}
		var request Request
		if err == nil {
			err = json.Unmarshal(body, &request)
		}
		conn, ok := r.Context().Value(peerKey{}).(*port.Conn)
		if err != nil || !ok {
			return nil, protocol.Errorf(protocol.InvalidRequest, "cannot read the request: %w", err)
		}
		return answer(r.Context(), conn.Peer, &request)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, err := respond(w, r)
		if err != nil {
			w.WriteHeader(http.StatusForbidden)
			reply = &protocol.Failure{Error: protocol.AsError(err, protocol.Unavailable)}
		}
		reply.Stamp()
		_ = json.NewEncoder(w).Encode(reply) // the caller has its own deadline
	})
}

// ForMembers makes a route that only the lab's boxes may call.
func ForMembers[Request any, Reply protocol.Message](answer func(context.Context, lease.BoxID, *Request) (Reply, error)) http.Handler {
	return handle(func(ctx context.Context, peer *x509.Certificate, request *Request) (none Reply, err error) {
		l, _ := ctx.Value(linkKey{}).(*Link)
		for _, m := range l.membership.Load().Roster.Members {
			if m.Key == trust.FingerprintOf(peer) {
				return answer(ctx, m.Box, request)
			}
		}
		return none, errStranger
	})
}

// Call calls such a route on another box.
func (l *Link) Call(ctx context.Context, box lease.BoxID, route protocol.Route, request, reply protocol.Message) error {
	m := l.membership.Load()
	other := m.Roster.Member(box)
	if other == nil {
		return protocol.Errorf(protocol.NotFound, "its box is no longer in the lab")
	}
	for _, end := range []store.Member{l.self(m), *other} {
		if end.Address == "" {
			return protocol.Errorf(protocol.Impossible, "%s has no port, and jobs and logs never go through etcd", end.Name).With("run there:  dibs lab set --listen HOST:PORT")
		}
	}
	err := l.post(ctx, *other, route, request, reply)
	if _, answered := errors.AsType[*protocol.Error](err); err != nil && !answered {
		return protocol.Errorf(protocol.Unavailable, "cannot reach %s at %s: %w", other.Name, other.Address, err).With("to see which boxes answer:  dibs lab members")
	}
	return err
}

const sameVersion = "install the same version of dibs on both boxes, then:  dibs stop"

func (l *Link) post(ctx context.Context, to store.Member, route protocol.Route, request, reply protocol.Message) error {
	secure, err := l.calling(trust.LabService, to)
	if err != nil {
		return err
	}
	return post(ctx, to.Address, secure, route, request, reply)
}

// post makes one call on a connection of its own, so that no call inherits a dead one.
func post(ctx context.Context, address string, secure *tls.Config, route protocol.Route, request, reply protocol.Message) error {
	request.Stamp()
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+string(route), bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}).RoundTrip(call)
	if err != nil {
		return plain(err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, largestMessage)); err != nil {
		return plain(err)
	}
	var failure protocol.Failure
	switch err := json.Unmarshal(body, &failure); {
	case failure.ProtocolVersion != protocol.Version:
		return protocol.Errorf(protocol.ProtocolMismatch, "that box speaks protocol %d, but this one speaks protocol %d", failure.ProtocolVersion, protocol.Version).With(sameVersion)
	case err != nil:
		return fmt.Errorf("cannot read its answer: %w", err)
	case failure.Error != nil:
		return failure.Error
	}
	return json.Unmarshal(body, reply)
}

// errTurnedAway is a TLS alert from the other box.
var errTurnedAway = errors.New("it refuses this box's certificate")

// plain leaves out the layers of a network error that repeat the address.
func plain(err error) error {
	op, isOp := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return errors.New("no answer")
	case isOp && op.Op == "remote error":
		return fmt.Errorf("%w (%w)", errTurnedAway, op.Err)
	case isOp:
		return op.Err
	default:
		return err
	}
}
