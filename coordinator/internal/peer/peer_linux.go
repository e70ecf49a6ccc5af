package peer

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// Supported says whether Of can work on this system.
const Supported = true

// Of returns the peer of a Unix socket connection.
func Of(conn net.Conn) (Peer, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return Peer{}, errors.New("cannot identify a client that is not on the local socket")
	}
	var credentials *unix.Ucred
	raw, err := socket.SyscallConn()
	if err == nil {
		controlErr := raw.Control(func(fd uintptr) {
			credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		})
		err = errors.Join(err, controlErr)
	}
	if err != nil {
		return Peer{}, fmt.Errorf("cannot identify the client: %w", err)
	}
	return Peer{
		User:  Named(lease.UserID(strconv.FormatUint(uint64(credentials.Uid), 10))),
		Group: lease.GroupID(strconv.FormatUint(uint64(credentials.Gid), 10)),
		PID:   lease.PID(credentials.Pid),
		Admin: credentials.Uid == 0 || int(credentials.Uid) == os.Geteuid(),
	}, nil
}
