//go:build unix

package client

import (
	"errors"
	"net"
	"os"
	"strconv"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
)

func self() lease.UserID { return lease.UserID(strconv.Itoa(os.Geteuid())) }

func userOf(conn net.Conn) (lease.UserID, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return "", errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return "", err
	}
	var uid uint32
	controlErr := raw.Control(func(fd uintptr) { uid, err = peerUID(int(fd)) })
	return lease.UserID(strconv.FormatUint(uint64(uid), 10)), errors.Join(err, controlErr)
}
