package peer

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"unsafe"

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
	var groups []lease.GroupID
	raw, err := socket.SyscallConn()
	if err == nil {
		controlErr := raw.Control(func(fd uintptr) {
			credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			groups = groupsOf(fd)
		})
		err = errors.Join(err, controlErr)
	}
	if err != nil {
		return Peer{}, fmt.Errorf("cannot identify the client: %w", err)
	}
	return Peer{
		User:   Named(lease.UserID(strconv.FormatUint(uint64(credentials.Uid), 10))),
		Group:  lease.GroupID(strconv.FormatUint(uint64(credentials.Gid), 10)),
		Groups: groups,
		PID:    lease.PID(credentials.Pid),
		Admin:  credentials.Uid == 0 || int(credentials.Uid) == os.Geteuid(),
	}, nil
}

// groupsOf asks the kernel, which also knows the groups that come from a directory service. It returns none for a client with over 1024.
func groupsOf(socket uintptr) (groups []lease.GroupID) {
	var ids [1024]uint32
	size := uint32(unsafe.Sizeof(ids))
	if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, socket, unix.SOL_SOCKET, unix.SO_PEERGROUPS, uintptr(unsafe.Pointer(&ids)), uintptr(unsafe.Pointer(&size)), 0); errno != 0 {
		return nil
	}
	for _, id := range ids[:size/4] {
		groups = append(groups, lease.GroupID(strconv.FormatUint(uint64(id), 10)))
	}
	return groups
}
