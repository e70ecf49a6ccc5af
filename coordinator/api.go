package coordinator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// handler serves one route, for a request that has passed the version gate.
type handler func(ctx context.Context, who peer.Peer, body []byte, send func(protocol.Message)) error

// api serves protocol 7 on the box's socket.
type api struct {
	daemon *daemon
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

func serveAPI(d *daemon) *api {
	a := &api{daemon: d, routes: map[protocol.Route]handler{
		protocol.RouteAcquire:  stream(d.acquire),
		protocol.RouteWithdraw: call(d.withdraw),
		protocol.RouteFollow:   stream(d.followHold),
		protocol.RouteRelease:  call(d.release),
		protocol.RouteExtend:   call(d.extend),
		protocol.RouteCheck:    steady(d, d.check),
		protocol.RouteStatus:   call(d.status),
		protocol.RouteWatch:    stream(d.sendFrames),
		protocol.RouteUsage:    steady(d, d.usage),
		protocol.RouteTimeline: steady(d, d.timeline),
		protocol.RouteHistory:  steady(d, d.history),
		protocol.RouteDoctor:   call(d.doctor),

		protocol.RouteSubmit:        call(d.submit),
		protocol.RouteJobs:          steady(d, d.listJobs),
		protocol.RouteJobStatus:     steady(d, d.jobStatus),
		protocol.RouteJobStatusLogs: steady(d, d.jobStatusLogs),
		protocol.RouteJobWait:       steady(d, d.awaitJob),
		protocol.RouteJobCancel:     steady(d, d.cancelJob),
		protocol.RouteJobLog:        call(d.readLog),
		protocol.RouteReportCheck:   call(d.reportCheck),

		protocol.RouteDrain:       administer(d, steady(d, d.setDrain(true))),
		protocol.RouteResume:      administer(d, steady(d, d.setDrain(false))),
		protocol.RouteDrainStatus: steady(d, d.drainStatus),

		protocol.RouteHostStores:   call(d.hostStores),
		protocol.RouteSetHostStore: steady(d, d.setHostStore),

		protocol.RouteLegacyImport:  steady(d, d.importLock),
		protocol.RouteLegacyCutover: steady(d, d.cutOver),
		protocol.RouteLegacyForget:  steady(d, d.forgetLock),
		protocol.RouteLegacyList:    call(d.listLocks),

		protocol.RouteLabMembers: call(d.members),
		protocol.RouteLabInit:    administer(d, call(d.initLab)),
		protocol.RouteLabInvite:  administer(d, steady(d, d.invite)),
		protocol.RouteLabJoin:    administer(d, call(d.joinLab)),
		protocol.RouteLabSet:     administer(d, steady(d, d.setPlace)),
		protocol.RouteLabRename:  administer(d, call(d.renameBox)),
		protocol.RouteLabLeave:   administer(d, call(d.leaveLab)),
		protocol.RouteLabRemove:  administer(d, steady(d, d.removeBox)),
		protocol.RouteLabBackup:  administer(d, steady(d, d.backUp)),
		protocol.RouteLabRestore: administer(d, call(d.restore)),
		protocol.RouteLabRecover: administer(d, call(d.recoverLab)),
	}}
	a.server = &http.Server{
		Handler:           a,
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return d.life },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, identifier(sync.OnceValues(func() (peer.Peer, error) { return peer.Of(conn) })))
		},
	}
	go func() { d.stop(a.server.Serve(d.folders.Listener)) }()
	return a
}

func stream[Request any](serve func(context.Context, peer.Peer, *Request, func(protocol.Message)) error) handler {
	return func(ctx context.Context, who peer.Peer, body []byte, send func(protocol.Message)) error {
		var request Request
		decoder := json.NewDecoder(bytes.NewReader(body))
		// To ignore a field would be to grant something other than what was asked for.
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&request)
		if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			field := mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:]
			return protocol.Errorf(protocol.InvalidRequest, "cannot read the request: its field %q does not take this %s", field, mistyped.Value)
		} else if err != nil {
			return protocol.Errorf(protocol.InvalidRequest, "cannot read the request: %s", strings.TrimPrefix(err.Error(), "json: ")).With(restartRemedy)
		}
		return serve(ctx, who, &request, send)
	}
}

func call[Request any, Reply protocol.Message](serve func(context.Context, peer.Peer, *Request) (Reply, error)) handler {
	return stream(func(ctx context.Context, who peer.Peer, request *Request, send func(protocol.Message)) error {
		reply, err := serve(ctx, who, request)
		if err == nil {
			send(reply)
		}
		return err
	})
}

// steady is call for a route that needs the store, and is safe to repeat.
func steady[Request any, Reply protocol.Message](d *daemon, serve func(context.Context, peer.Peer, *Request) (Reply, error)) handler {
	return call(func(ctx context.Context, who peer.Peer, request *Request) (reply Reply, err error) {
		err = d.steadily(ctx, func() error {
			reply, err = serve(ctx, who, request)
			return err
		})
		return reply, err
	})
}

const restartRemedy = "if dibs was upgraded, restart the coordinator (running jobs carry on):  dibs stop"

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	sent := false
	send := func(message protocol.Message) {
		sent = true
		message.Stamp()
		_ = json.NewEncoder(w).Encode(message) // a client that has gone cancels the request
		_ = http.NewResponseController(w).Flush()
	}
	err := a.dispatch(w, r, send)
	if err != nil && a.daemon.life.Err() != nil {
		err = a.daemon.gone()
	}
	if errors.Is(err, errStopped) {
		panic(http.ErrAbortHandler) // a client takes a lost connection as its cue to find the next coordinator
	}
	if err != nil {
		reply := failure(err)
		if !sent {
			w.WriteHeader(httpStatus(reply.Error.Code))
		}
		send(&reply)
	}
}

// dispatch is the one place where clients are identified and versions are checked.
func (a *api) dispatch(w http.ResponseWriter, r *http.Request, send func(protocol.Message)) error {
	route := protocol.Route(r.URL.Path)
	if route == protocol.RouteProbe {
		if a.daemon.life.Err() != nil && errors.Is(a.daemon.gone(), errStopped) {
			return errStopped
		}
		send(&protocol.Probe{Release: a.daemon.options.Release, PID: lease.PID(os.Getpid()), Ready: a.daemon.ready.Load(), Features: protocol.Supported()})
		return nil
	}
	identify, _ := r.Context().Value(peerKey{}).(identifier)
	who, err := identify()
	if err != nil {
		return protocol.Errorf(protocol.NotAllowed, "%w", err)
	}
	limit := int64(protocol.LargestBody)
	if route == protocol.RouteSubmit {
		limit = protocol.LargestSubmit
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "cannot read the request, whose limit is %d bytes: %w", limit, err)
	}
	if route == protocol.RouteStop && r.Method == http.MethodPost {
		return a.stop(w, who)
	}

	var envelope protocol.Envelope
	// A version that is missing or no number stays zero, and fails the gate.
	if err := json.Unmarshal(body, &envelope); len(body) > 0 && !json.Valid(body) {
		return protocol.Errorf(protocol.InvalidRequest, "cannot read the request: %w", err)
	}
	if err := envelope.Gate(); err != nil {
		return err
	}
	serve, known := a.routes[route]
	if !known || r.Method != http.MethodPost {
		return protocol.Errorf(protocol.UnknownRoute, "this coordinator has no route %s %q", r.Method, route).With(restartRemedy)
	}
	return serve(r.Context(), who, body, send)
}

func failure(err error) protocol.Failure {
	return protocol.Failure{Error: protocol.AsError(err, protocol.Failed)}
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

// stop leaves its reply open until hangUp, so that the client knows when the next coordinator can start.
func (a *api) stop(w http.ResponseWriter, who peer.Peer) error {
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
	a.mu.Lock()
	a.stoppers = append(a.stoppers, conn)
	a.mu.Unlock()
	a.daemon.log.Info("asked to stop", "by", who.User.Name)
	a.daemon.stop(errStopped)
	return nil
}

// shutDown gives the requests in flight a moment to hear why.
func (a *api) shutDown(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = a.server.Shutdown(ctx)
	_ = a.server.Close()
}

func (a *api) hangUp() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, conn := range a.stoppers {
		_ = conn.Close()
	}
}
