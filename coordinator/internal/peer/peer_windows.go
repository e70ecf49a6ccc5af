package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
	"unsafe"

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
		return Peer{}, fmt.Errorf("cannot identify the client: %w; if it is of another account or logon, as over SSH, the coordinator has to be elevated", err)
	}
	p := Peer{User: Named(lease.UserID(user.User.Sid.String())), PID: pid, Elevated: token.IsElevated()}
	p.Admin = p.Elevated || p.User.ID == holder.Self()
	return p, nil
}

var getExtendedTCPTable = windows.NewLazySystemDLL("iphlpapi.dll").NewProc("GetExtendedTcpTable")

// connection is MIB_TCPROW_OWNER_PID.
type connection struct {
	state         uint32
	local, remote end
	pid           uint32
}

// end is in the network's byte order.
type end struct {
	address [4]byte
	port    [4]byte
}

func (e end) is(address net.Addr) bool {
	return netip.AddrPortFrom(netip.AddrFrom4(e.address), binary.BigEndian.Uint16(e.port[:])).String() == address.String()
}

// pidOf reads the table itself, because gopsutil fetches it twice and formats every row, for each command.
func pidOf(conn net.Conn) (lease.PID, error) {
	const ownerPIDConnections = 4
	for rows := 1024; ; rows *= 4 {
		// The count, and then the rows.
		table := make([]uint32, 1+rows*int(unsafe.Sizeof(connection{})/4))
		size := uint32(4 * len(table))
		status, _, _ := getExtendedTCPTable.Call(uintptr(unsafe.Pointer(&table[0])), uintptr(unsafe.Pointer(&size)), 0, windows.AF_INET, ownerPIDConnections, 0)
		if err := windows.Errno(status); errors.Is(err, windows.ERROR_INSUFFICIENT_BUFFER) {
			continue
		} else if status != 0 {
			return 0, err
		}
		for _, c := range unsafe.Slice((*connection)(unsafe.Pointer(&table[1])), table[0]) {
			if c.pid != 0 && c.local.is(conn.RemoteAddr()) && c.remote.is(conn.LocalAddr()) {
				return lease.PID(c.pid), nil
			}
		}
		return 0, errors.New("no process of this Windows has the other end; a dibs in WSL needs a coordinator of its own")
	}
}

// accountName leaves out the domain, which would make one person two users in a lab. os/user would also ask a domain controller.
func accountName(id lease.UserID, _ time.Duration) (string, error) {
	sid, err := windows.StringToSid(string(id))
	if err != nil {
		return "", err
	}
	name, _, _, err := sid.LookupAccount("")
	return name, err
}
