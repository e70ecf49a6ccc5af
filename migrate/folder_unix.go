//go:build unix

package migrate

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// folder is an open directory. Names in it are opened one level at a time, and no link is followed,
// so nothing that its owner does can lead root out of it.
type folder struct {
	fd int
	// path is from the store's root, and only for messages.
	path string
	facts
	rules rules
}

func factsOf(s *unix.Stat_t) facts {
	mode := fs.FileMode(s.Mode & 0o777)
	switch s.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	default:
		mode |= fs.ModeIrregular
	}
	//nolint:unconvert,nolintlint // the types differ between systems
	return facts{device: uint64(s.Dev), inode: s.Ino, owner: int(s.Uid), group: int(s.Gid), mode: mode, links: uint64(s.Nlink), size: s.Size, modified: time.Unix(s.Mtim.Unix())}
}

// openFolder takes a path that a person gave. What is below it must belong to its owner.
func openFolder(path string) (*folder, error) {
	d := &folder{fd: unix.AT_FDCWD}
	fd, f, err := d.open(path, unix.O_DIRECTORY)
	return &folder{fd: fd, facts: f, rules: rules{owner: f.owner, device: f.device}}, err
}

func (d *folder) open(name string, flags int) (fd int, f facts, err error) {
	// A FIFO would hang the reader.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		fd, err = unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	}
	if err != nil {
		if f, _ := d.stat(name); f.mode&fs.ModeSymlink != 0 {
			err = errLink
		}
		return -1, f, err
	}
	var s unix.Stat_t
	if err := unix.Fstat(fd, &s); err != nil {
		return -1, f, errors.Join(err, unix.Close(fd))
	}
	return fd, factsOf(&s), nil
}

func (d *folder) close() { _ = unix.Close(d.fd) }

func (d *folder) stat(name string) (facts, error) {
	var s unix.Stat_t
	if err := unix.Fstatat(d.fd, name, &s, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return facts{}, err
	}
	return factsOf(&s), nil
}

func (d *folder) enter(name string) (*folder, error) {
	fd, f, err := d.open(name, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	if err := d.rules.check(f); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &folder{fd: fd, path: path.Join(d.path, name), facts: f, rules: d.rules}, nil
}

// names lists the folder in order. The buffer is for the kernel's use.
func (d *folder) names(buffer *[]byte) (names []string, err error) {
	*buffer = slices.Grow((*buffer)[:0], 16<<10)[:16<<10]
	// Its own descriptor has a position, and on macOS cannot be rewound.
	fd, err := unix.Openat(d.fd, ".", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for {
		switch n, err := unix.ReadDirent(fd, *buffer); {
		case errors.Is(err, unix.EINTR):
		case err != nil || n == 0:
			slices.Sort(names)
			return names, err
		default:
			_, _, names = unix.ParseDirent((*buffer)[:n], -1, names)
		}
	}
}

// rawFile is an open regular file. An os.File would cost several more system calls for each record.
type rawFile int

func (f rawFile) Read(data []byte) (int, error) {
	for {
		switch n, err := unix.Read(int(f), data); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (f rawFile) close() { _ = unix.Close(int(f)) }

func (d *folder) openRaw(name string) (rawFile, facts, error) {
	fd, f, err := d.open(name, unix.O_RDONLY)
	if err != nil {
		return -1, f, err
	}
	if err = d.rules.check(f); !f.mode.IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err != nil {
		return -1, f, errors.Join(err, unix.Close(fd))
	}
	return rawFile(fd), f, nil
}

func (d *folder) openFile(name string) (*os.File, facts, error) {
	raw, f, err := d.openRaw(name)
	if err != nil {
		return nil, f, err
	}
	return os.NewFile(uintptr(raw), name), f, nil
}

// tryLock takes the helper's kind of lock, which lasts until the file is closed.
func tryLock(file *os.File) (locked bool, err error) {
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}

// adopt gives a new file the owner and the mode of another, because root may be acting for the store's user.
func adopt(fd int, like facts) error {
	if like.owner != os.Geteuid() {
		if err := unix.Fchown(fd, like.owner, like.group); err != nil {
			return err
		}
	}
	return os.NewSyscallError("chmod", unix.Fchmod(fd, uint32(like.mode.Perm())))
}

// draft begins a file that will get this name. It clears away a draft that a crash left.
func (d *folder) draft(name string, like facts) (draft, error) {
	n := draft{in: d, name: "." + name + ".draft"}
	_ = d.remove(n.name)
	fd, _, err := d.open(n.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return n, err
	}
	if err := adopt(fd, like); err != nil {
		return n, errors.Join(err, unix.Close(fd))
	}
	n.File = os.NewFile(uintptr(fd), n.name)
	return n, nil
}

func (n draft) facts() (facts, error) { return n.in.stat(n.name) }

// make makes a folder like another, unless it is there, and opens it.
func (d *folder) make(name string, like facts) (*folder, error) {
	if err := unix.Mkdirat(d.fd, name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	fd, f, err := d.open(name, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	// One that is ours and empty was made a moment ago, or just before a crash.
	if names, _ := (&folder{fd: fd}).names(new([]byte)); f.owner == os.Geteuid() && len(names) == 0 {
		err = errors.Join(adopt(fd, like), unix.Fsync(d.fd))
	}
	if err := errors.Join(err, unix.Close(fd)); err != nil {
		return nil, err
	}
	return d.enter(name)
}

func (d *folder) rename(name string, to *folder, newName string) error {
	if err := unix.Renameat(d.fd, name, to.fd, newName); err != nil {
		return err
	}
	return unix.Fsync(to.fd)
}

// link gives a file, or a symbolic link itself, a second name.
func (d *folder) link(name, newName string) error { return unix.Linkat(d.fd, name, d.fd, newName, 0) }

func (d *folder) remove(name string) error { return unix.Unlinkat(d.fd, name, 0) }
