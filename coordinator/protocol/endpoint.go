package protocol

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// Endpoint is a box's run folder, where clients find its coordinator.
type Endpoint string

// The box-wide run folders. SharedEndpoint ignores TMPDIR, because every user has to find the same one.
const (
	ServiceEndpoint Endpoint = "/run/dibs"
	SharedEndpoint  Endpoint = "/tmp/dibs"
)

// Locate returns the run folder of a DIBS_HOME, or the box-wide one if home is empty.
func Locate(home string) Endpoint {
	if home != "" {
		return Endpoint(filepath.Join(home, "run"))
	}
	if info, err := os.Stat(string(ServiceEndpoint)); err == nil && info.IsDir() {
		return ServiceEndpoint
	}
	return SharedEndpoint
}

const socketName = "dibs.sock"

// Path joins name to the folder.
func (e Endpoint) Path(name string) string { return filepath.Join(string(e), name) }

// Socket is the path of the coordinator's socket.
func (e Endpoint) Socket() string { return e.Path(socketName) }

// Lifelines is the folder in which each run keeps its lifeline.
func (e Endpoint) Lifelines() string { return e.Path("lifelines") }

// FailureFile is where a coordinator leaves the cause when it has to exit.
func (e Endpoint) FailureFile() string { return e.Path("failure") }

// LastFailure returns that cause, or "".
func (e Endpoint) LastFailure() string {
	if info, err := os.Lstat(e.FailureFile()); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(e.FailureFile())
	if err != nil {
		return ""
	}
	defer file.Close()
	cause, _ := io.ReadAll(io.LimitReader(file, LongestNote))
	return strings.TrimSpace(string(cause))
}

// Dial connects to the socket.
func (e Endpoint) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = e.withAddress(func(address string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	return conn, err
}

// Listen creates the socket. Closing the listener does not remove it.
func (e Endpoint) Listen() (listener *net.UnixListener, err error) {
	err = e.withAddress(func(address string) error {
		if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"}); err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return err
	})
	return listener, err
}

// withAddress gets round the limit of about 100 bytes on a socket's path, by naming the folder through a descriptor.
func (e Endpoint) withAddress(use func(address string) error) error {
	if len(e.Socket()) < 100 || runtime.GOOS != "linux" {
		return use(e.Socket())
	}
	dir, err := os.Open(string(e))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}
