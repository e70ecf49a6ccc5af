//go:build unix

package peer

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

type credentials struct {
	user, group uint32
	groups      []uint32
	pid         lease.PID
}

// Of returns the peer of a Unix socket connection.
func Of(conn net.Conn) (Peer, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return Peer{}, errors.New("cannot identify a client that is not on the local socket")
	}
	var c credentials
	raw, err := socket.SyscallConn()
	if err == nil {
		controlErr := raw.Control(func(fd uintptr) { c, err = credentialsOf(int(fd)) })
		err = errors.Join(err, controlErr)
	}
	if err != nil {
		return Peer{}, fmt.Errorf("cannot identify the client: %w", err)
	}
	name := func(id uint32) string { return strconv.FormatUint(uint64(id), 10) }
	p := Peer{User: Named(lease.UserID(name(c.user))), Group: lease.GroupID(name(c.group)), PID: c.pid, Admin: c.user == 0 || int(c.user) == os.Geteuid()}
	for _, id := range c.groups {
		p.Groups = append(p.Groups, lease.GroupID(name(id)))
	}
	return p, nil
}

func accountName(id lease.UserID, patience time.Duration) (string, error) {
	account, err := holder.AccountOf(id, patience)
	return account.Name, err
}
