package memetcd_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
)

// subject is a store under test. One real etcd serves every case, so revisions and leases are counted from its start.
type subject struct {
	*clientv3.Client
	ctx context.Context
	// base is added to the revision of a new store to give this one's.
	base   int64
	leases []clientv3.LeaseID
}

// emptied makes a store like a new one.
func emptied(t *rapid.T, etcd *clientv3.Client) *subject {
	_, err := etcd.Put(t.Context(), "a", "so that the delete makes a revision")
	must(t, err)
	deleted, err := etcd.Delete(t.Context(), "", clientv3.WithPrefix())
	must(t, err)
	return &subject{Client: etcd, ctx: t.Context(), base: deleted.Header.Revision - 1}
}

func (s *subject) absolute(revision int64) int64 {
	if revision == 0 {
		return 0
	}
	return revision + s.base
}

func (s *subject) relative(revision int64) int64 {
	if revision == 0 {
		return 0
	}
	return revision - s.base
}

// lease returns the nth that was granted, or one that never was.
func (s *subject) lease(n int) clientv3.LeaseID {
	if n >= len(s.leases) {
		return 1 << 40
	}
	return s.leases[n]
}

func (s *subject) showKeyValue(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("%s=%q created %d modified %d version %d lease %d",
		kv.Key, kv.Value, s.relative(kv.CreateRevision), s.relative(kv.ModRevision), kv.Version,
		slices.Index(s.leases, clientv3.LeaseID(kv.Lease)))
}

func (s *subject) showHeader(h *pb.ResponseHeader) string {
	return fmt.Sprint("at ", s.relative(h.GetRevision()))
}

func (s *subject) showGet(r *pb.RangeResponse) string {
	parts := []string{fmt.Sprintf("get %s count %d more %t", s.showHeader(r.Header), r.Count, r.More)}
	for _, kv := range r.Kvs {
		parts = append(parts, s.showKeyValue(kv))
	}
	return strings.Join(parts, ", ")
}

func (s *subject) showDelete(r *pb.DeleteRangeResponse) string {
	return fmt.Sprintf("delete %s of %d", s.showHeader(r.Header), r.Deleted)
}

func (s *subject) showTxn(r *pb.TxnResponse) string {
	var parts []string
	for _, op := range r.Responses {
		switch r := op.Response.(type) {
		case *pb.ResponseOp_ResponseRange:
			parts = append(parts, s.showGet(r.ResponseRange))
		case *pb.ResponseOp_ResponsePut:
			parts = append(parts, "put "+s.showHeader(r.ResponsePut.Header))
		case *pb.ResponseOp_ResponseDeleteRange:
			parts = append(parts, s.showDelete(r.ResponseDeleteRange))
		case *pb.ResponseOp_ResponseTxn:
			parts = append(parts, s.showTxn(r.ResponseTxn))
		}
	}
	return fmt.Sprintf("txn %s succeeded %t (%s)", s.showHeader(r.Header), r.Succeeded, strings.Join(parts, "; "))
}

func (s *subject) do(op clientv3.Op) (string, error) {
	reply, err := s.Do(s.ctx, op)
	switch {
	case err != nil:
		return "", err
	case op.IsGet():
		return s.showGet((*pb.RangeResponse)(reply.Get())), nil
	case op.IsPut():
		return "put " + s.showHeader(reply.Put().Header), nil
	case op.IsDelete():
		return s.showDelete((*pb.DeleteRangeResponse)(reply.Del())), nil
	default:
		return s.showTxn((*pb.TxnResponse)(reply.Txn())), nil
	}
}

// lastKey is written once, at the end of a case, and is in the range of every watch.
const lastKey = "z"

// events reads a watch as far as lastKey, or until it fails.
func (s *subject) events(t *rapid.T, watch clientv3.WatchChan) (seen []string) {
	for {
		select {
		case response := <-watch:
			if response.Err() != nil {
				return append(seen, fmt.Sprint(response.Err(), " at ", s.relative(response.CompactRevision)))
			}
			for _, event := range response.Events {
				seen = append(seen, fmt.Sprint(event.Type, " ", s.showKeyValue(event.Kv)))
				if string(event.Kv.Key) == lastKey {
					return seen
				}
			}
		case <-time.After(time.Minute):
			t.Fatalf("the watch is silent after %q", seen)
		}
	}
}

// What is drawn is a function of the subject, which supplies its own revisions and leases.
type (
	compare   func(*subject) clientv3.Cmp
	operation func(*subject) clientv3.Op
	request   func(*subject) (reply string, err error)
)

func each[Made any, Maker ~func(*subject) Made](s *subject, makers []Maker) (made []Made) {
	for _, maker := range makers {
		made = append(made, maker(s))
	}
	return made
}

// drawer draws requests for a store that is at a revision.
type drawer struct {
	t        *rapid.T
	revision int64
}

func (d drawer) pick(choices ...string) string { return rapid.SampledFrom(choices).Draw(d.t, "") }

func (d drawer) upTo(most int) int { return rapid.IntRange(0, most).Draw(d.t, "") }

func (d drawer) key() string { return d.pick("a", "a/1", "a/2", "b", "b/1", "c", "d") }

func (d drawer) value() string { return d.pick("x", "y", "") }

// anyRevision is mostly a recent one, and may be the next.
func (d drawer) anyRevision() int64 { return d.revision + 1 - int64(d.upTo(int(d.revision))) }

func (d drawer) span() []clientv3.OpOption {
	switch d.pick("key", "key", "prefix", "range") {
	case "prefix":
		return []clientv3.OpOption{clientv3.WithPrefix()}
	case "range":
		return []clientv3.OpOption{clientv3.WithRange(d.key())}
	default:
		return nil
	}
}

func (d drawer) get() operation {
	key := d.key()
	options := d.span()
	if d.upTo(2) == 0 {
		options = []clientv3.OpOption{clientv3.WithFromKey()}
	}
	options = append(options, clientv3.WithLimit(int64(d.upTo(3))))
	var revision int64
	switch d.pick("plain", "old", "keys", "count") {
	case "old":
		revision = d.anyRevision()
	case "keys":
		options = append(options, clientv3.WithKeysOnly())
	case "count":
		options = append(options, clientv3.WithCountOnly())
	}
	return func(s *subject) clientv3.Op {
		return clientv3.OpGet(key, append(slices.Clip(options), clientv3.WithRev(s.absolute(revision)))...)
	}
}

func (d drawer) put() operation {
	key, value := d.key(), d.value()
	if d.pick("lasting", "leased") == "lasting" {
		return func(*subject) clientv3.Op { return clientv3.OpPut(key, value) }
	}
	n := d.upTo(2)
	return func(s *subject) clientv3.Op { return clientv3.OpPut(key, value, clientv3.WithLease(s.lease(n))) }
}

func (d drawer) compare() compare {
	key, relation := d.key(), d.pick("=", "!=", "<", ">")
	value, number := d.value(), d.upTo(2)
	var revision int64
	if d.pick("none", "some") == "some" {
		revision = d.anyRevision()
	}
	target := d.pick("created", "modified", "value", "version", "versions")
	return func(s *subject) clientv3.Cmp {
		switch target {
		case "created":
			return clientv3.Compare(clientv3.CreateRevision(key), relation, s.absolute(revision))
		case "modified":
			return clientv3.Compare(clientv3.ModRevision(key), relation, s.absolute(revision))
		case "value":
			return clientv3.Compare(clientv3.Value(key), relation, value)
		case "version":
			return clientv3.Compare(clientv3.Version(key), relation, number)
		default:
			return clientv3.Compare(clientv3.Version(key), relation, number).WithPrefix()
		}
	}
}

func (d drawer) txn(depth int) operation {
	var compares []compare
	var success, failure []operation
	for range d.upTo(2) {
		compares = append(compares, d.compare())
	}
	for range d.upTo(4) {
		success = append(success, d.operation(depth+1))
	}
	for range d.upTo(2) {
		failure = append(failure, d.operation(depth+1))
	}
	return func(s *subject) clientv3.Op {
		return clientv3.OpTxn(each(s, compares), each(s, success), each(s, failure))
	}
}

func (d drawer) operation(depth int) operation {
	switch kind := d.pick("put", "get", "delete", "txn"); {
	case kind == "txn" && depth < 2:
		return d.txn(depth)
	case kind == "get":
		return d.get()
	case kind == "delete":
		op := clientv3.OpDelete(d.key(), d.span()...)
		return func(*subject) clientv3.Op { return op }
	default:
		return d.put()
	}
}

func grantLease(s *subject) (string, error) {
	granted, err := s.Grant(s.ctx, 3600)
	if err != nil {
		return "", err
	}
	s.leases = append(s.leases, granted.ID)
	return fmt.Sprint("granted for ", granted.TTL, " ", s.showHeader(granted.ResponseHeader)), nil
}

func revokeLease(n int) request {
	return func(s *subject) (string, error) {
		revoked, err := s.Revoke(s.ctx, s.lease(n))
		if err != nil {
			return "", err
		}
		return "revoked " + s.showHeader(revoked.Header), nil
	}
}

func renewLease(n int) request {
	return func(s *subject) (string, error) {
		renewed, err := s.KeepAliveOnce(s.ctx, s.lease(n))
		if err != nil {
			return "", err
		}
		return fmt.Sprint("renewed for ", renewed.TTL), nil
	}
}

func compact(revision int64) request {
	return func(s *subject) (string, error) {
		_, err := s.Compact(s.ctx, s.absolute(revision))
		return "compacted", err
	}
}

func send(op operation) request { return func(s *subject) (string, error) { return s.do(op(s)) } }

func (d drawer) request() request {
	switch d.pick("txn", "single", "txn", "single", "txn", "single", "grant", "revoke", "renew", "compact") {
	case "txn":
		return send(d.txn(0))
	case "single":
		return send(d.operation(0))
	case "grant":
		return grantLease
	case "revoke":
		return revokeLease(d.upTo(3))
	case "renew":
		return renewLease(d.upTo(3))
	default:
		return compact(d.anyRevision())
	}
}

func TestRandomRequestsGetTheRepliesAndEventsOfRealEtcd(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t)
	rapid.Check(t, func(t *rapid.T) {
		conn := memetcd.New().Client(memetcd.Options{})
		defer conn.Close()
		model, standIn := emptied(t, etcd), &subject{Client: conn.Client, ctx: t.Context()}
		d := drawer{t: t, revision: 1}
		both := func(r request) {
			want, got := fmt.Sprint(r(model)), fmt.Sprint(r(standIn))
			if got != want {
				t.Fatalf("\nthe stand-in: %s\netcd:         %s", got, want)
			}
			t.Log(got)
			status, err := conn.Status(t.Context(), "")
			must(t, err)
			d.revision = status.Header.Revision
		}
		watchBoth := func(key string, revision int64) (compareEvents func()) {
			watch := func(s *subject) clientv3.WatchChan {
				return s.Watch(s.ctx, key, clientv3.WithFromKey(), clientv3.WithRev(s.absolute(revision)))
			}
			ofModel, ofStandIn := watch(model), watch(standIn)
			return func() {
				want, got := model.events(t, ofModel), standIn.events(t, ofStandIn)
				if !slices.Equal(got, want) {
					t.Fatalf("from %s at %d:\nthe stand-in: %q\netcd:         %q", key, revision, got, want)
				}
			}
		}

		compareLive := watchBoth(d.key(), 0)
		both(grantLease)
		for range 100 {
			both(d.request())
		}
		both(send(func(*subject) clientv3.Op { return clientv3.OpPut(lastKey, "") }))
		compareLive()
		// etcd starts a replay only ten times a second. Its revision 1 is not empty here: it has the emptying.
		if d.pick("replay", "no", "no") == "replay" {
			compareReplay := watchBoth(d.key(), max(2, d.anyRevision()-1))
			compareReplay()
		}
	})
}
