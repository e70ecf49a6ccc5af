package protocol

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
)

// On Windows a coordinator listens on loopback, where any account, a web page or WSL could call it.
// So each connection begins with a token, from a file that only its own account and administrators can read.

// ServiceEndpoint names no folder: a logon task uses SharedEndpoint, as any other coordinator does.
const ServiceEndpoint Endpoint = ""

// SharedEndpoint is the box-wide run folder.
var SharedEndpoint = Endpoint(filepath.Join(cmp.Or(os.Getenv("ProgramData"), `C:\ProgramData`), "dibs", "run"))

const (
	socketName, tokenName = "dibs.address", "dibs.token"
	shareAll              = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
)

func serviceInstalled() bool { return false }

func openFile(path string, access, share, disposition uint32, security *windows.SecurityAttributes) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := windows.CreateFile(name, access, share, security, disposition, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

// publish returns the file still open for writing. readers are more entries for its access list.
func (e Endpoint) publish(name, text, readers string) (*os.File, error) {
	self, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	descriptor, err := windows.SecurityDescriptorFromString(fmt.Sprintf("O:%[1]sD:P(A;;FA;;;%[1]s)(A;;FA;;;SY)(A;;FA;;;BA)%s", self.User.Sid, readers))
	if err != nil {
		return nil, err
	}
	// A client may have the last one open, and its name would then stay taken until it was closed.
	if spent := e.Path(name + "." + rand.Text()); os.Rename(e.Path(name), spent) == nil {
		_ = os.Remove(spent)
	}
	security := &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}
	file, err := openFile(e.Path(name), windows.GENERIC_WRITE, shareAll, windows.CREATE_NEW, security)
	if err != nil {
		return nil, err
	}
	if _, err := file.WriteString(text); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Listen opens a loopback port, and publishes it with a new token.
func (e Endpoint) Listen() (net.Listener, error) {
	port, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &listener{Listener: port, token: rand.Text() + "\n"}
	token, err := e.publish(tokenName, l.token, "")
	if err == nil {
		_ = token.Close()
		l.address, err = e.publish(socketName, port.Addr().String(), "(A;;FR;;;AU)")
	}
	if err != nil {
		return nil, errors.Join(err, port.Close())
	}
	return l, nil
}

type listener struct {
	net.Listener
	token string
	// address stays open for as long as the port is ours, which is how a client tells it from a stale one.
	address *os.File
}

func (l *listener) Close() error {
	_ = l.address.Close()
	return l.Listener.Close()
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &guarded{Conn: conn, admit: sync.OnceValue(func() error { return l.admit(conn) })}, nil
}

func (l *listener) admit(conn net.Conn) error {
	given := make([]byte, len(l.token))
	if _, err := io.ReadFull(conn, given); err != nil || subtle.ConstantTimeCompare(given, []byte(l.token)) == 1 {
		return err
	}
	refusal := Failure{Error: Errorf(NotAllowed, "a connection must begin with the line in %s", tokenName)}
	refusal.Stamp()
	_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n")
	_ = json.NewEncoder(conn).Encode(refusal)
	// To close with bytes unread would reset the connection, and lose the refusal.
	_, _ = conn.Read(make([]byte, 1<<16))
	return io.EOF
}

// guarded gives up nothing until the token has come.
type guarded struct {
	net.Conn
	admit func() error
}

func (g *guarded) Read(buffer []byte) (int, error) {
	if err := g.admit(); err != nil {
		return 0, err
	}
	return g.Conn.Read(buffer)
}

// address returns where a coordinator listens now, and whose it is.
func (e Endpoint) address() (address netip.AddrPort, owner lease.UserID, err error) {
	file, err := openFile(e.Socket(), windows.GENERIC_READ, shareAll, windows.OPEN_EXISTING, nil)
	if err != nil {
		return address, "", err
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 64))
	address, err = netip.ParseAddrPort(string(text))
	// This fails while the coordinator has the file open for writing.
	alone, unshared := openFile(e.Socket(), windows.GENERIC_READ, shareAll&^windows.FILE_SHARE_WRITE, windows.OPEN_EXISTING, nil)
	if _ = alone.Close(); err != nil || !address.Addr().IsLoopback() || !errors.Is(unshared, windows.ERROR_SHARING_VIOLATION) {
		return address, "", &fs.PathError{Op: "dial", Path: e.Socket(), Err: fs.ErrNotExist}
	}
	descriptor, err := windows.GetSecurityInfo(windows.Handle(file.Fd()), windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION)
	if err != nil {
		return address, "", err
	}
	sid, _, err := descriptor.Owner()
	if err != nil {
		return address, "", err
	}
	return address, lease.UserID(sid.String()), nil
}

// Dial connects to the coordinator, and gives it the token. The connection has a method Owner, which returns the coordinator's user.
func (e Endpoint) Dial(ctx context.Context) (net.Conn, error) {
	address, owner, err := e.address()
	if err != nil {
		return nil, err
	}
	file, err := openFile(e.Path(tokenName), windows.GENERIC_READ, shareAll, windows.OPEN_EXISTING, nil)
	if errors.Is(err, fs.ErrPermission) {
		return nil, Errorf(NotAllowed, "the coordinator is another account's, and on Windows it serves only that account and administrators: %w", err).
			With("run dibs as that account, or have that account run:  dibs stop")
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp4", address.String())
	if errors.Is(err, windows.WSAECONNREFUSED) {
		return nil, fmt.Errorf("%w: %w", fs.ErrNotExist, err)
	} else if err != nil {
		return nil, err
	}
	// Had the coordinator gone meanwhile, some other program could have its port.
	if still, _, err := e.address(); err != nil || still != address {
		return nil, errors.Join(fs.ErrNotExist, conn.Close())
	}
	if _, err := io.Copy(conn, io.LimitReader(struct{ io.Reader }{file}, 64)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return owned{conn, owner}, nil
}

type owned struct {
	net.Conn
	owner lease.UserID
}

func (o owned) Owner() lease.UserID { return o.owner }
