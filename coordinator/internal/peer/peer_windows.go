package peer

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	sockets "github.com/shirou/gopsutil/v4/net"
	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Of returns the peer of a loopback connection. Its pid comes from the kernel's table of connections, so a client claims none.
func Of(conn net.Conn) (Peer, error) {
	pid, err := pidOf(conn)
	var process windows.Handle
	if err == nil {
		process, err = windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
	}
	var token windows.Token
	if err == nil {
		defer windows.CloseHandle(process)
		err = windows.OpenProcessToken(process, windows.TOKEN_QUERY, &token)
	}
	var user *windows.Tokenuser
	if err == nil {
		defer token.Close()
		user, err = token.GetTokenUser()
	}
	if err != nil {
		return Peer{}, fmt.Errorf("cannot identify the client, which may be of another account: %w", err)
	}
	p := Peer{User: Named(lease.UserID(user.User.Sid.String())), PID: pid, Elevated: token.IsElevated()}
	p.Admin = p.Elevated || p.User.ID == holder.Self()
	return p, nil
}

func pidOf(conn net.Conn) (lease.PID, error) {
	table, err := sockets.Connections("tcp4")
	if err != nil {
		return 0, err
	}
	is := func(a sockets.Addr, b net.Addr) bool {
		return net.JoinHostPort(a.IP, strconv.Itoa(int(a.Port))) == b.String()
	}
	i := slices.IndexFunc(table, func(c sockets.ConnectionStat) bool {
		return c.Pid > 0 && is(c.Laddr, conn.RemoteAddr()) && is(c.Raddr, conn.LocalAddr())
	})
	if i < 0 {
		return 0, errors.New("no process of this Windows has the other end; a dibs in WSL needs a coordinator of its own")
	}
	return lease.PID(table[i].Pid), nil
}

// accountName leaves out the domain, which would make one person two users in a lab. os/user would also ask a domain controller.
func accountName(id lease.UserID) (string, error) {
	sid, err := windows.StringToSid(string(id))
	if err != nil {
		return "", err
	}
	name, _, _, err := sid.LookupAccount("")
	return name, err
}
