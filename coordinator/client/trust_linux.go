package client

import "golang.org/x/sys/unix"

func peerUID(socket int) (uint32, error) {
	credentials, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return credentials.Uid, err
}
