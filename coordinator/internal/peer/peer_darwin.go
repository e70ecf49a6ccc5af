package peer

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

func credentialsOf(socket int) (credentials, error) {
	found, err1 := unix.GetsockoptXucred(socket, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	pid, err2 := unix.GetsockoptInt(socket, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	// The first group is the effective one.
	return credentials{user: found.Uid, group: found.Groups[0], groups: found.Groups[:found.Ngroups], pid: lease.PID(pid)}, errors.Join(err1, err2)
}
