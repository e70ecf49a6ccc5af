package compat

import (
	"crypto/rand"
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
		return errors.New("it is a link, and its target would not get the line: import the target instead")
	case folder.stat.Mode&unix.S_ISVTX != 0 && actor != 0 && actor != lock.stat.Uid && actor != folder.stat.Uid:
		return fmt.Errorf("it is user %d's, in a folder where only its owner can remove it: have them do so", lock.stat.Uid)
	default:
		return nil
	}
}

func (p place) apply(c Change) error {
	if c.From.Present && !p.holds(p.name, c) {
		return ErrChanged
	}
	var draft string
	if c.To != "" {
		var err error
		if draft, err = p.stage(c.To, c.File); err != nil {
			p.discard(draft, c.File)
			return err
		}
	}
	if c.From.Present && draft != "" {
		// In one step where the file system can, so that no reader finds the card free in between.
		if err := unix.Renameat2(p.dir, draft, p.dir, p.name, unix.RENAME_EXCHANGE); err == nil {
			if p.holds(draft, c) {
				return p.retire(draft, c)
			}
			if err := unix.Renameat2(p.dir, draft, p.dir, p.name, unix.RENAME_EXCHANGE); err != nil {
				return err
			}
			p.discard(draft, c.File)
			return ErrChanged
		}
	}

	defer p.discard(draft, c.File)
	if c.From.Present {
		if err := p.remove(c); err != nil {
			return err
		}
	}
	if draft == "" {
		return nil
	}
	return p.moveExclusively(draft, p.name)
}

// holds reports whether name has the line that the change expects, unlocked.
func (p place) holds(name string, c Change) bool {
	var found contents
	return p.read(&found, p.dir, name, c.File) == nil && found.present && !found.locked && Digest(string(found.data)) == c.From.Digest
}

// remove moves the lock aside before it looks once more, since another writer may come at any moment.
func (p place) remove(c Change) error {
	aside := p.spareName()
	if err := unix.Renameat(p.dir, p.name, p.dir, aside); errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	if !p.holds(aside, c) {
		return errors.Join(ErrChanged, p.moveExclusively(aside, p.name))
	}
	return p.retire(aside, c)
}

func (p place) retire(name string, c Change) error {
	if !c.Keep {
		p.discard(name, c.File)
		return nil
	}
	// A folder cannot be renamed over the one that was displaced before it.
	if unix.Renameat(p.dir, name, p.dir, p.name+".displaced") != nil {
		_ = unix.Renameat(p.dir, name, p.dir, p.name+".displaced"+name)
	}
	return nil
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

func (p place) spareName() string { return ".dibs-" + rand.Text() }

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
