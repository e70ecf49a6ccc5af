package gate

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// finder finds the process at the far end of a connection on loopback.
// Linux names the socket at once, but not its process, so the likely ones are searched first.
type finder struct {
	mu sync.Mutex
	// recent are the last callers, the latest first.
	recent []lease.PID
}

func (f *finder) find(from, to netip.AddrPort) (lease.PID, bool) {
	inode, err := socketInode(from, to)
	if err != nil {
		return 0, false
	}
	link := fmt.Sprintf("socket:[%d]", inode)
	for pid := range f.candidates {
		if hasOpen(pid, link) {
			f.remember(pid)
			return pid, true
		}
	}
	return 0, false
}

// candidates yields the last callers, then the newest processes, and then all. A list of a thousand takes over a millisecond.
func (f *finder) candidates(yield func(lease.PID) bool) {
	const newest = 32
	f.mu.Lock()
	tried := slices.Clone(f.recent)
	f.mu.Unlock()
	for _, pid := range tried {
		if !yield(pid) {
			return
		}
	}

	last := lastPID()
	for thread := last; thread > max(0, last-newest); thread-- {
		pid, running := processOf(thread)
		if !running || slices.Contains(tried, pid) {
			continue
		}
		if !yield(pid) {
			return
		}
		tried = append(tried, pid)
	}

	all, _ := holder.PIDs() // without them, the caller is not seen
	for _, pid := range slices.Backward(all) {
		if !yield(pid) {
			return
		}
	}
}

func (f *finder) remember(pid lease.PID) {
	const most = 8
	f.mu.Lock()
	defer f.mu.Unlock()
	others := slices.DeleteFunc(f.recent, func(other lease.PID) bool { return other == pid })
	f.recent = slices.Insert(others[:min(len(others), most-1)], 0, pid)
}

// lastPID is the last one that was given to a process or a thread, or zero.
func lastPID() lease.PID {
	load, _ := os.ReadFile("/proc/loadavg")
	last, _ := strconv.Atoi(strings.TrimSpace(string(load[bytes.LastIndexByte(load, ' ')+1:])))
	return lease.PID(last)
}

func processOf(thread lease.PID) (pid lease.PID, running bool) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := bytes.Cut(status, []byte("\nTgid:"))
	_, err := fmt.Sscan(string(rest), &pid)
	return pid, err == nil
}

func hasOpen(pid lease.PID, link string) bool {
	dir, err := os.Open(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		return false
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1) // the process may have ended
	target := make([]byte, len(link)+1)
	for _, name := range slices.Backward(names) {
		n, err := unix.Readlinkat(int(dir.Fd()), name, target)
		if err == nil && string(target[:n]) == link {
			return true
		}
	}
	return false
}

// These are the structures of sock_diag(7). Ports and addresses are in network order.
type (
	socketID struct {
		FromPort, ToPort [2]byte
		From, To         [16]byte
		Interface        uint32
		Cookie           [2]uint32
	}
	socketQuery struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	socketAnswer struct {
		Header                                   unix.NlMsghdr
		Family, State, Timer, Retransmits        uint8
		ID                                       socketID
		Expires, Unread, Unwritten, Owner, Inode uint32
	}
)

// socketInode asks the kernel about one socket. /proc/net/tcp would walk the table of all, which takes milliseconds.
func socketInode(from, to netip.AddrPort) (uint32, error) {
	const every = ^uint32(0)
	query := socketQuery{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: every, ID: socketID{Cookie: [2]uint32{every, every}}}
	query.Header = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if from.Addr().Is4() {
		query.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(query.ID.FromPort[:], from.Port())
	binary.BigEndian.PutUint16(query.ID.ToPort[:], to.Port())
	copy(query.ID.From[:], from.Addr().AsSlice())
	copy(query.ID.To[:], to.Addr().AsSlice())
	message, err := binary.Append(nil, binary.NativeEndian, query)
	if err != nil {
		return 0, err
	}

	reply, err := askKernel(message)
	if err != nil {
		return 0, err
	}
	var answer socketAnswer
	if _, err := binary.Decode(reply, binary.NativeEndian, &answer); err != nil {
		return 0, err
	}
	// A socket that its process has closed has no inode.
	if answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY || answer.Inode == 0 {
		return 0, os.ErrNotExist
	}
	return answer.Inode, nil
}

func askKernel(message []byte) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	// The kernel has answered by the time that this returns.
	if err := unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	reply := make([]byte, 1024)
	n, err := unix.Read(fd, reply)
	if err != nil {
		return nil, err
	}
	return reply[:n], nil
}
