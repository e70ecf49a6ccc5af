package compat

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// place is a lock's name in its open folder.
type place struct {
	walker
	dir  int
	name string
}

func (w walker) inFolder(path string, work func(place) error) error {
	folder, err := w.open(unix.AT_FDCWD, filepath.Dir(path), false, 0)
	if err != nil {
		return err
	}
	defer folder.close()
	if err := w.allow(folder, mayWrite|mayEnter); err != nil {
		return err
	}
	p := place{walker: w, dir: folder.fd, name: filepath.Base(path)}
	if err := p.checkReplaceable(folder); err != nil {
		return err
	}
	return work(p)
}

func (p place) checkReplaceable(folder entry) error {
	lock, err := openEntry(p.dir, p.name, unix.O_PATH)
	if err != nil {
		return nil
	}
	defer lock.close()
	actor := p.uid
	if p.proxy {
		actor = uint32(os.Geteuid())
	}
	switch {
	case lock.is(unix.S_IFLNK):
		return errLink
	case folder.stat.Mode&unix.S_ISVTX != 0 && actor != 0 && actor != lock.stat.Uid && actor != folder.stat.Uid:
		return fmt.Errorf("it is user %d's, in a folder where only its owner can remove it: have them do so", lock.stat.Uid)
	default:
		return nil
	}
}

func (p place) look(c *contents, name, inner string) error { return p.read(c, p.dir, name, inner) }

func (p place) rename(from, to string) error { return unix.Renameat(p.dir, from, p.dir, to) }

func (p place) exchange(a, b string) error {
	return unix.Renameat2(p.dir, a, p.dir, b, unix.RENAME_EXCHANGE)
}

func (p place) moveExclusively(from, to string) error {
	err := unix.Renameat2(p.dir, from, p.dir, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		// NFS has no such rename, but its links are exclusive.
		if err = unix.Linkat(p.dir, from, p.dir, to, 0); err == nil {
			_ = unix.Unlinkat(p.dir, from, 0)
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return ErrChanged
	}
	return err
}

// stage writes the whole lock under a spare name. Every lane has to read it, whatever our umask.
func (p place) stage(line, inner string) (name string, err error) {
	name = p.spareName()
	dir, file := p.dir, name
	if inner != "" {
		if err := unix.Mkdirat(p.dir, name, 0o755); err != nil {
			return name, err
		}
		folder, err := openEntry(p.dir, name, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return name, err
		}
		defer folder.close()
		dir, file = folder.fd, inner
		if err := unix.Fchmod(dir, 0o755); err != nil {
			return name, err
		}
	}
	fd, err := unix.Openat(dir, file, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return name, err
	}
	out := os.NewFile(uintptr(fd), file)
	_, err = out.WriteString(line)
	return name, errors.Join(err, out.Chmod(0o644), out.Close())
}

// discard deletes a file or folder that stage made, if it is still there.
func (p place) discard(name, inner string) {
	if name == "" || !errors.Is(unix.Unlinkat(p.dir, name, 0), unix.EISDIR) {
		return
	}
	if folder, err := openEntry(p.dir, name, unix.O_PATH|unix.O_DIRECTORY); err == nil {
		_ = unix.Unlinkat(folder.fd, inner, 0)
		folder.close()
	}
	_ = unix.Unlinkat(p.dir, name, unix.AT_REMOVEDIR)
}
