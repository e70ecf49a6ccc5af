package harness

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

// Data is the path of a file in the box's data folder.
func (b *Box) Data(name string) string { return filepath.Join(b.Home, "data", name) }

// Crash kills the box's coordinator.
func (b *Box) Crash() { b.T.Helper(); b.Kill(b.Coordinator()) }

// LeaderOf returns the box whose member leads, and the others.
func LeaderOf(boxes ...*Box) (leader *Box, others []*Box) {
	boxes[0].T.Helper()
	boxes[0].Await("there is a leader", func() bool {
		for _, m := range boxes[0].Members().Members {
			if i := slices.IndexFunc(boxes, func(b *Box) bool { return m.Leader && b.Name() == m.Name }); i >= 0 {
				leader, others = boxes[i], slices.Delete(slices.Clone(boxes), i, i+1)
			}
		}
		return leader != nil
	})
	return leader, others
}

// Glob lists files in the box's data folder.
func (b *Box) Glob(pattern string) []string {
	b.T.Helper()
	paths, err := filepath.Glob(b.Data(pattern))
	Must(b.T, err)
	return paths
}

// Credentials are the box's own, as they are now.
func (b *Box) Credentials() tls.Certificate {
	b.T.Helper()
	certificate, err := tls.LoadX509KeyPair(b.Data("lab/box.pem"), b.Data("lab/box.pem"))
	Must(b.T, err)
	return certificate
}

// Presenting configures a client of one of a box's services. It does not check the box's own certificate.
func Presenting(service string, certificates ...tls.Certificate) *tls.Config {
	return &tls.Config{ServerName: service + ".dibs.invalid", InsecureSkipVerify: true, Certificates: certificates}
}

// Etcd connects to the box's member as a member would.
func (b *Box) Etcd(as tls.Certificate) *clientv3.Client {
	b.T.Helper()
	dialer := grpc.WithContextDialer(DialTLS(Presenting("store", as)))
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"http://" + b.Address()}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{dialer}})
	Must(b.T, err)
	b.T.Cleanup(func() { _ = client.Close() })
	return client
}

// Revision is that of the box's store.
func (b *Box) Revision() int64 {
	b.T.Helper()
	found, err := b.Etcd(b.Credentials()).Get(b.T.Context(), "/dibs/format")
	Must(b.T, err)
	return found.Header.Revision
}

// DialTLS returns a dialer for gRPC.
func DialTLS(secure *tls.Config) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		return (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", address)
	}
}
