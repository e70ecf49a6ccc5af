//go:build unix

package protocol

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
)

// SharedEndpoint is the box-wide run folder where there is no service. It ignores TMPDIR, because every user has to find the same one.
const SharedEndpoint Endpoint = "/tmp/dibs"

// ServiceMark is the file that says, early in a boot, that a service is about to make ServiceEndpoint.
const ServiceMark = "/var/lib/dibs/service"

const socketName = "dibs.sock"

func serviceInstalled() bool {
	folder, err := os.Stat(string(ServiceEndpoint))
	if err == nil {
		return folder.IsDir()
	}
	_, err = os.Stat(ServiceMark)
	return err == nil
}

// Dial connects to the socket.
func (e Endpoint) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = e.withAddress(func(address string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	// Whatever else has been left under that name, nobody listens there, and the next coordinator replaces it.
	if err != nil {
		if info, absent := os.Lstat(e.Socket()); absent == nil && (info.IsDir() || info.Mode().IsRegular()) {
			err = &os.SyscallError{Syscall: "connect", Err: syscall.ECONNREFUSED}
		}
	}
	return conn, err
}

// Listen creates the socket. Closing the listener does not remove it.
func (e Endpoint) Listen() (listener net.Listener, err error) {
	err = e.withAddress(func(address string) error {
		socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"})
		if err == nil {
			socket.SetUnlinkOnClose(false)
			listener = socket
		}
		return err
	})
	return listener, err
}

// withAddress gets round the limit of about 100 bytes on a socket's path, by naming the folder through a descriptor.
func (e Endpoint) withAddress(use func(address string) error) error {
	const longest = 103
	if len(e.Socket()) <= longest {
		return use(e.Socket())
	}
	// Only Linux has this way.
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		return Errorf(InvalidRequest, "the socket's path, %s, has %d bytes, and the limit is %d", e.Socket(), len(e.Socket()), longest).
			With("make a short link to that folder, and set DIBS_HOME to the link")
	}
	dir, err := os.Open(string(e))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}
