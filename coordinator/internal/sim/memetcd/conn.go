package memetcd

import (
	"cmp"
	"context"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Options configure a client.
type Options struct {
	// Call, if set, surrounds every KV and Lease request, unless its context or its client has ended already.
	// what is one of get, put, delete, txn, compact, grant, renew, revoke and leases.
	// writes says whether the request can change the store.
	//
	// apply carries the request out. Call may run it once, never, or later after it has returned an error,
	// which is a write that commits unseen. If Call returns an error, the client gets that error.
	Call func(ctx context.Context, what string, writes bool, apply func()) error
	// HoldEvents keeps watch events back until Deliver. Without it they are sent at once.
	HoldEvents bool
	// LargestTxn, if set, is the most bytes that a transaction may put.
	LargestTxn int
}

// Conn is one client of a Server.
type Conn struct {
	*clientv3.Client
	server  *Server
	options Options
}

// Client connects a new client.
func (s *Server) Client(o Options) *Conn {
	c := &Conn{Client: clientv3.NewCtxClient(context.Background()), server: s, options: o}
	c.KV = clientv3.NewKVFromKVClient(kvClient{conn: c}, c.Client)
	c.Lease = leaseClient{conn: c}
	c.Watcher = watchClient{conn: c}
	c.Maintenance = maintenanceClient{server: s}
	return c
}

// Close ends the client's context and closes its watch channels. It may be called more than once.
func (c *Conn) Close() {
	_ = c.Client.Close() // it only reports that the context has ended
}

var errNotApplied = errors.New("memetcd: Call returned no error, but had not run apply")

// call carries out one request, as one revision at most. handle runs with the server's mutex.
func call[Reply any](
	ctx context.Context, c *Conn, what string, writes bool, handle func(*Server) (*Reply, error),
) (*Reply, error) {
	if ended := cmp.Or(ctx.Err(), c.Ctx().Err()); ended != nil {
		return nil, ended
	}
	var reply *Reply
	refusal := errNotApplied
	apply := func() {
		c.server.mu.Lock()
		defer c.server.mu.Unlock()
		reply, refusal = handle(c.server)
		c.server.commit()
	}
	if c.options.Call == nil {
		apply()
		return reply, refusal
	}
	err := c.options.Call(ctx, what, writes, apply)
	if err != nil {
		return nil, err
	}
	return reply, refusal
}

// maintenanceClient is that of a store which takes no space, and so has no alarms.
type maintenanceClient struct {
	clientv3.Maintenance
	server *Server
}

func (m maintenanceClient) Status(context.Context, string) (*clientv3.StatusResponse, error) {
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	return &clientv3.StatusResponse{Header: m.server.header()}, nil
}

func (maintenanceClient) AlarmList(context.Context) (*clientv3.AlarmResponse, error) {
	return &clientv3.AlarmResponse{}, nil
}
