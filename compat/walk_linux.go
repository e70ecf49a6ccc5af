package compat

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// walker opens paths one name at a time, so that each check is of the very file that is then used.
type walker struct {
	uid uint32
	// proxy marks a coordinator that serves another user but cannot take their ids.
	// It then allows only what the mode gives to that user as owner, or to everyone.
	proxy bool
}

const (
	mayRead, mayWrite, mayEnter = 4, 2, 1
	mostLinks                   = 16
)

var (
	errDangling    = errors.New("it is a link to nothing")
	errForeignLink = errors.New("a link on its path is another user's, and leads to a file that is not theirs")
)

// entry is an open file or folder.
type entry struct {
	fd   int
	stat unix.Stat_t
}

func (e entry) is(kind uint32) bool { return e.stat.Mode&unix.S_IFMT == kind }
func (e entry) close()              { _ = unix.Close(e.fd) }

func openEntry(dir int, name string, flags int) (e entry, err error) {
	if e.fd, err = unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return e, err
	}
	if err = unix.Fstat(e.fd, &e.stat); err != nil {
		e.close()
	}
	return e, err
}

func (w walker) allow(e entry, need uint32) error {
	if w.proxy && e.stat.Mode&need != need && (e.stat.Uid != w.uid || e.stat.Mode>>6&need != need) {
		return fmt.Errorf("%w: a coordinator that is not root's uses only what is open to all, or is the importer's own", unix.EACCES)
	}
	return nil
}

// open resolves path from dir. With readable set, a regular file at its end is opened for reading. Nothing else ever is.
func (w walker) open(dir int, path string, readable bool, links int) (entry, error) {
	start := "."
	if strings.HasPrefix(path, "/") {
		start = "/"
	}
	at, err := openEntry(dir, start, unix.O_PATH)
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	for i := 0; i < len(names) && err == nil; i++ {
		parent := at
		at, err = w.step(parent, names[i], readable && i == len(names)-1, links)
		parent.close()
	}
	return at, err
}

func (w walker) step(parent entry, name string, readable bool, links int) (entry, error) {
	if err := w.allow(parent, mayEnter); err != nil {
		return entry{}, err
	}
	e, err := openEntry(parent.fd, name, unix.O_PATH)
	switch {
	case err != nil:
		return e, err
	case e.is(unix.S_IFLNK):
		defer e.close()
		return w.follow(parent, e, readable, links)
	case e.is(unix.S_IFREG) && readable:
		e.close()
		return openEntry(parent.fd, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	default:
		return e, nil
	}
}

// follow refuses a link that a third user could have planted to borrow our rights.
func (w walker) follow(parent, link entry, readable bool, links int) (entry, error) {
	if links == mostLinks {
		return entry{}, unix.ELOOP
	}
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(link.fd, "", buffer)
	if err != nil {
		return entry{}, err
	}
	target, err := w.open(parent.fd, string(buffer[:n]), readable, links+1)
	if errors.Is(err, unix.ENOENT) {
		return target, errDangling
	}
	if owner := link.stat.Uid; err == nil && owner != 0 && owner != w.uid && owner != target.stat.Uid {
		target.close()
		return entry{}, errForeignLink
	}
	return target, err
}
