package memetcd

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

type watch struct {
	conn *Conn
	ctx  context.Context
	// detach undoes the AfterFunc on ctx.
	detach func() bool

	keys span
	from int64

	// held are the events that have not been sent.
	held []*clientv3.Event
	// compacted is the store's oldest revision if the watch asked for an older one, which is all that it will be told.
	compacted int64
	// out has room for one response.
	out chan clientv3.WatchResponse
}

// pending asks the context itself, because the AfterFunc that ends the watch runs at no fixed moment.
func (w *watch) pending() bool { return (len(w.held) > 0 || w.compacted != 0) && w.ctx.Err() == nil }

// Pending reports whether held events wait for some watch of this client.
func (c *Conn) Pending() bool {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	return slices.ContainsFunc(c.server.watches, func(w *watch) bool { return w.conn == c && w.pending() })
}

// Deliver sends each watch of this client all its held events as one response, without blocking.
func (c *Conn) Deliver() {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	for _, w := range c.server.watchesOf(c) {
		c.server.send(w)
	}
}

func (s *Server) watchesOf(c *Conn) []*watch {
	return slices.DeleteFunc(slices.Clone(s.watches), func(w *watch) bool { return w.conn != c })
}

// notify gives a watch the versions that it asked for.
func (s *Server) notify(w *watch, versions []*version) {
	for _, v := range versions {
		if w.compacted != 0 || v.modified < w.from || !w.keys.has(v.key) {
			continue
		}
		event := &clientv3.Event{Type: clientv3.EventTypePut, Kv: v.keyValue()}
		if v.deleted() {
			event.Type = clientv3.EventTypeDelete
		}
		w.held = append(w.held, event)
	}
	if !w.conn.options.HoldEvents {
		s.send(w)
	}
}

// send never blocks. It takes back a response that has not been read, and adds to that.
func (s *Server) send(w *watch) {
	if !w.pending() {
		return
	}
	var response clientv3.WatchResponse
	select {
	case response = <-w.out:
	default:
	}
	response.Header = s.header()
	response.Events = append(response.Events, w.held...)
	response.CompactRevision = w.compacted
	response.Canceled = w.compacted != 0
	w.held = nil
	w.out <- response
	if response.Canceled {
		s.end(w)
	}
}

// end closes a watch, unless it has ended already.
func (s *Server) end(w *watch) {
	i := slices.Index(s.watches, w)
	if i < 0 {
		return
	}
	// A new slice, because commit may be ranging over the old one.
	s.watches = slices.Concat(s.watches[:i], s.watches[i+1:])
	w.detach()
	close(w.out)
}

type watchClient struct {
	clientv3.Watcher
	conn *Conn
}

func (c watchClient) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	op := clientv3.OpWatch(key, options...)
	if op.IsPrevKV() || op.IsFilterPut() || op.IsFilterDelete() || op.IsCreatedNotify() || op.IsProgressNotify() {
		panic(errOption)
	}
	w := &watch{
		conn: c.conn,
		ctx:  ctx,
		keys: spanOf(op.KeyBytes(), op.RangeBytes()),
		from: op.Rev(),
		out:  make(chan clientv3.WatchResponse, 1),
	}
	s := c.conn.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil || c.conn.Ctx().Err() != nil {
		close(w.out)
		return w.out
	}
	if w.from == 0 {
		w.from = s.revision + 1
	}
	if w.from < s.compacted {
		w.compacted = s.compacted
	}
	w.detach = context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.end(w)
	})
	s.watches = append(s.watches, w)
	s.notify(w, s.since(w.from))
	return w.out
}

func (c watchClient) Close() error {
	s := c.conn.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.watchesOf(c.conn) {
		s.end(w)
	}
	return nil
}
