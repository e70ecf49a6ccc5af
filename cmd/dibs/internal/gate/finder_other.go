//go:build !linux

package gate

import (
	"net/netip"

	"github.com/shirou/gopsutil/v4/net"

	"github.com/dibs-gpu/dibs/lease"
)

// finder finds the process at the far end of a connection on loopback.
type finder struct{}

func (*finder) find(from, to netip.AddrPort) (lease.PID, bool) {
	connections, _ := net.Connections("tcp") // without them, the caller is not seen
	for _, c := range connections {
		if c.Pid > 0 && matches(c.Laddr, from) && matches(c.Raddr, to) {
			return lease.PID(c.Pid), true
		}
	}
	return 0, false
}

func matches(listed net.Addr, address netip.AddrPort) bool {
	ip, err := netip.ParseAddr(listed.IP)
	return err == nil && ip.Unmap() == address.Addr() && listed.Port == uint32(address.Port())
}
