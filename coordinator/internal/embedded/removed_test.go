package embedded

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func TestRemovedMemberFailsOnlyTheCall(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(err)
		return listener
	}
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	s, err := Start(Options{Dir: t.TempDir(), Log: log, Fatal: func(cause error) { t.Error("fatal:", cause) }})
	must(err)
	defer s.Close()
	must(s.Await(t.Context()))
	port := listen()
	s.Serve(listen(), port)
	local := s.NewClient()
	defer func() { _ = local.Close() }()
	remote, err := grpc.NewClient(port.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	defer func() { _ = remote.Close() }()

	// This is the first of the steps in which etcd applies a removal.
	s.etcd.Server.Cluster().(*membership.RaftCluster).RemoveMember(s.etcd.Server.MemberID(), membership.ApplyBoth)
	_, inProcess := local.Status(t.Context(), "")
	_, overThePort := etcdserverpb.NewMaintenanceClient(remote).Status(t.Context(), &etcdserverpb.StatusRequest{})
	for _, err := range []error{inProcess, overThePort} {
		if err == nil || !strings.Contains(err.Error(), "server stopped") {
			t.Errorf("the error is %v", err)
		}
	}
}
