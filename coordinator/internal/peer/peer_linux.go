package peer

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

func credentialsOf(socket int) (credentials, error) {
	found, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return credentials{user: found.Uid, group: found.Gid, groups: groupsOf(uintptr(socket)), pid: lease.PID(found.Pid)}, err
}

// groupsOf asks the kernel, which also knows the groups that come from a directory service. It returns none for a client with over 1024.
func groupsOf(socket uintptr) []uint32 {
	var ids [1024]uint32
	size := uint32(unsafe.Sizeof(ids))
	if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, socket, unix.SOL_SOCKET, unix.SO_PEERGROUPS, uintptr(unsafe.Pointer(&ids)), uintptr(unsafe.Pointer(&size)), 0); errno != 0 {
		return nil
	}
	return ids[:size/4]
}
