package embedded

import (
	"context"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// notAMember is what etcd panics with when a call arrives between its member's removal and its stop.
// The call has changed nothing by then, so only the call fails, and the coordinator goes on.
const notAMember = "failed to find local ID in cluster members"

func surviveRemoval(err *error) {
	switch cause := recover(); cause {
	case nil:
	case notAMember:
		*err = rpctypes.ErrGRPCStopped
	default:
		panic(cause)
	}
}

func guardCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (_ any, err error) {
	defer surviveRemoval(&err)
	return handle(ctx, request)
}

func guardStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
	defer surviveRemoval(&err)
	return handle(server, stream)
}

// guardedMaintenance is for a client in this process, whose calls pass no interceptor.
type guardedMaintenance struct{ clientv3.Maintenance }

func (m guardedMaintenance) Status(ctx context.Context, endpoint string) (_ *clientv3.StatusResponse, err error) {
	defer surviveRemoval(&err)
	return m.Maintenance.Status(ctx, endpoint)
}
