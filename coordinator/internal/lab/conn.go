package lab

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/embedded"
	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Conn is one connection to one etcd server. It is never mended: Client's context ends with it.
type Conn struct {
	Client *clientv3.Client
	// Options suit this server.
	Options store.Options
	// Close may be called more than once, from any goroutine.
	Close func()

	// server is nil unless it runs in this process.
	server *embedded.Server
	// voter is the other box that has the server, if any has.
	voter  store.Member
	roster store.Roster
}

// Intact fails if the server is in this process, and its writes are no longer durable.
func (c *Conn) Intact() error {
	if c.server == nil {
		return nil
	}
	// The link renames a folder only after it has cut the connection.
	if err := c.server.Intact(); c.Client.Ctx().Err() == nil {
		return err
	}
	return nil
}

// labTimeout outlasts an election, and leaves time to tell a command within 5 s that there is no quorum.
const labTimeout = 2500 * time.Millisecond

func (l *Link) newConn(client *clientv3.Client) *Conn {
	c := &Conn{Client: client, Options: store.Options{TTL: l.Config.LeaseTTL}}
	if l.Kind() == protocol.ExternalStore {
		c.Options.KeepHistory = l.Config.KeepHistory
	}
	c.Close = sync.OnceFunc(func() { _ = client.Close() })
	if l.Shared() {
		// A new leader renews every lease, and the silent box may be the old one. Its holds must still turn undecidable within lease_ttl.
		c.Options.TTL, c.Options.Timeout, c.Options.Writer = l.Config.LeaseTTL*3/5, labTimeout, l.Identity().ID
	}
	return c
}

func (l *Link) local(server *embedded.Server) *Conn {
	c := l.newConn(server.NewClient())
	c.server, c.Options.KeepHistory = server, l.Config.KeepHistory
	c.Options.Defragment, c.Options.Full = server.Defragment, server.Full
	c.Options.Shed, c.Options.Settle = server.Shed, server.Settle
	go func() {
		select {
		case <-server.Stopped():
			c.Close()
		case <-c.Client.Ctx().Done():
		}
	}()
	return c
}

// remote does its own dialling, for three reasons: etcd's client hides why a handshake failed, it
// follows proxy variables, and it would quietly reconnect to a port that now has another store behind it.
func (l *Link) remote(address string, secure *tls.Config) (*Conn, error) {
	life, end := context.WithCancelCause(context.Background())
	dial := func(ctx context.Context, _ string) (conn net.Conn, err error) {
		if secure == nil {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
		} else {
			conn, err = (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", address)
		}
		if errors.Is(err, io.EOF) || errors.As(err, new(tls.RecordHeaderError)) {
			err = errors.New("it does not speak TLS")
		}
		if err != nil {
			end(plain(err))
			return nil, err
		}
		return fragile{conn, end}, nil
	}
	client, err := clientv3.New(clientv3.Config{Context: life, Endpoints: []string{"http://" + address}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial)}})
	if err != nil {
		end(err)
		return nil, err
	}
	// As it comes, it would dial anew for each question about the server.
	client.Maintenance = clientv3.NewMaintenanceFromMaintenanceClient(etcdserverpb.NewMaintenanceClient(client.ActiveConnection()), client)
	return l.newConn(client), nil
}

// fragile ends its client's context at the first failure.
type fragile struct {
	net.Conn
	end context.CancelCauseFunc
}

func (f fragile) Read(data []byte) (int, error) {
	n, err := f.Conn.Read(data)
	if err == nil {
		return n, nil
	}
	// The server's alert is often lost, because the first write fails before it is read.
	if _, secure := f.Conn.(*tls.Conn); secure {
		f.end(fmt.Errorf("it hung up, as it does if it refuses the client's certificate (%w)", plain(err)))
	} else {
		f.end(fmt.Errorf("it hung up, as it does if it wants TLS (%w)", plain(err)))
	}
	return n, err
}

func (l *Link) external(endpoint string, e config.External) (conn *Conn, err error) {
	scheme, address, _ := strings.Cut(endpoint, "://")
	var secure *tls.Config
	if scheme == "https" {
		if secure, err = (transport.TLSInfo{TrustedCAFile: e.CAFile, CertFile: e.CertFile, KeyFile: e.KeyFile}).ClientConfig(); err != nil {
			return nil, fmt.Errorf("cannot read the TLS files: %w", err)
		}
		secure.NextProtos = []string{"h2"}
	}
	if conn, err = l.remote(address, secure); err == nil {
		conn.Client.KV, conn.Client.Watcher = namespace.NewKV(conn.Client.KV, e.Prefix), namespace.NewWatcher(conn.Client.Watcher, e.Prefix)
	}
	return conn, err
}

// route is one way to the store.
type route struct {
	name string
	// after gives a better route a head start.
	after time.Duration
	dial  func() (*Conn, error)
}

func (l *Link) routes(m *membership) (routes []route) {
	for _, endpoint := range m.External.Endpoints {
		routes = append(routes, route{name: endpoint, dial: func() (*Conn, error) { return l.external(endpoint, m.External) }})
	}
	var headStart time.Duration
	if self := l.self(m); self.Seat.Votes {
		headStart = 300 * time.Millisecond
		routes = append(routes, route{name: self.Name, dial: func() (*Conn, error) {
			if member := l.member.Load(); member != nil && member.seat == self.Seat.Name && member.Running() {
				return l.local(member.Server), nil
			}
			return nil, errors.New("its etcd member is not running")
		}})
	}
	for _, other := range m.Roster.Members {
		if !other.Seat.Votes || other.Box == l.Identity().ID {
			continue
		}
		after := headStart
		if preferred := l.preferred.Load(); preferred != nil && *preferred != other.Box {
			after += 300 * time.Millisecond
		}
		routes = append(routes, route{name: other.Name, after: after, dial: func() (*Conn, error) { return l.dialVoter(other) }})
	}
	return routes
}

func (l *Link) dialVoter(voter store.Member) (*Conn, error) {
	secure, err := l.calling(trust.StoreService, voter)
	if err != nil {
		return nil, err
	}
	conn, err := l.remote(voter.Address, secure)
	if err == nil {
		conn.voter = voter
	}
	return conn, err
}

// race tries every route, again and again, until one is accepted, ctx ends, or the routes are outdated. Without a winner it says what became of each.
func race(ctx context.Context, outdated <-chan struct{}, routes []route, accept func(context.Context, *Conn) error) (winner *Conn, failures []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failures = make([]error, len(routes))
	var runners sync.WaitGroup
	var won sync.Once
	for i, r := range routes {
		runners.Go(func() {
			var last error
			for wait := r.after; pause(ctx, wait); wait = 200 * time.Millisecond {
				conn, err := r.try(ctx, accept)
				if err == nil {
					won.Do(func() { winner, conn = conn, nil })
					if cancel(); conn != nil {
						conn.Close()
					}
				} else if ctx.Err() == nil {
					last = err
				}
			}
			failures[i] = fmt.Errorf("%s: %w", r.name, cmp.Or(last, store.ErrUnreachable))
		})
	}
	select {
	case <-outdated:
		cancel()
	case <-ctx.Done():
	}
	runners.Wait()
	return winner, failures
}

func (r route) try(ctx context.Context, accept func(context.Context, *Conn) error) (*Conn, error) {
	conn, err := r.dial()
	if err != nil {
		return nil, err
	}
	if err := accept(ctx, conn); err != nil {
		defer conn.Close()
		return nil, cmp.Or(context.Cause(conn.Client.Ctx()), err)
	}
	return conn, nil
}
