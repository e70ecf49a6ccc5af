package client

import "golang.org/x/sys/unix"

func peerUID(socket int) (uint32, error) {
	credentials, err := unix.GetsockoptXucred(socket, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	return credentials.Uid, err
}
