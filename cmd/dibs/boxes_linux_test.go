package main

import (
	"context"
	"crypto/tls"
	"net"
	"path/filepath"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

// These helpers reach inside a box of a lab.

func (b *box) data(name string) string { return filepath.Join(b.home, "data", name) }

func (b *box) crash() { b.t.Helper(); b.kill(b.coordinator()) }

// leaderOf returns the box whose member leads, and the others.
func leaderOf(boxes ...*box) (leader *box, others []*box) {
	boxes[0].t.Helper()
	boxes[0].await("there is a leader", func() bool {
		for _, m := range boxes[0].members().Members {
			if i := slices.IndexFunc(boxes, func(b *box) bool { return m.Leader && b.name() == m.Name }); i >= 0 {
				leader, others = boxes[i], slices.Delete(slices.Clone(boxes), i, i+1)
			}
		}
		return leader != nil
	})
	return leader, others
}

func (b *box) glob(pattern string) []string {
	b.t.Helper()
	paths, err := filepath.Glob(b.data(pattern))
	must(b.t, err)
	return paths
}

// credentials are the box's own, as they are now.
func (b *box) credentials() tls.Certificate {
	b.t.Helper()
	certificate, err := tls.LoadX509KeyPair(b.data("lab/box.pem"), b.data("lab/box.pem"))
	must(b.t, err)
	return certificate
}

func presenting(service string, certificates ...tls.Certificate) *tls.Config {
	return &tls.Config{ServerName: service + ".dibs.invalid", InsecureSkipVerify: true, Certificates: certificates}
}

// etcd connects to the box's member as a member would.
func (b *box) etcd(as tls.Certificate) *clientv3.Client {
	b.t.Helper()
	dialer := grpc.WithContextDialer(dialTLS(presenting("store", as)))
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"http://" + b.address()}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{dialer}})
	must(b.t, err)
	b.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (b *box) revision() int64 {
	b.t.Helper()
	found, err := b.etcd(b.credentials()).Get(b.t.Context(), "/dibs/format")
	must(b.t, err)
	return found.Header.Revision
}

func dialTLS(secure *tls.Config) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		return (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", address)
	}
}
