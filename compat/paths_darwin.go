package compat

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

const testLock = unix.F_GETLK

// open notes the file's owner, its lock and its file system in c. A guest gets only a file that is their own, or is open to all.
func (w walker) open(c *contents, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	var system unix.Statfs_t
	fd := int(file.Fd())
	err = errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &system))
	c.owner, c.changed = lease.UserID(strconv.Itoa(int(stat.Uid))), time.Unix(stat.Ctim.Unix())
	if err == nil && w.guest != "" && w.guest != c.owner && !openToAll(path) {
		err = fmt.Errorf("%w: for another user, the coordinator reads only what is theirs or is open to all", fs.ErrPermission)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if c.locked = isLocked(fd); system.Flags&unix.MNT_LOCAL == 0 {
		c.share = unix.ByteSliceToString(system.Fstypename[:])
	}
	return file, nil
}

func openToAll(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	for need := fs.FileMode(0o004); err == nil && path != "/"; need, path = 0o001, filepath.Dir(path) {
		if info, err := os.Stat(path); err != nil || info.Mode()&need == 0 {
			return false
		}
	}
	return err == nil
}

func (p place) rename(from, to string) error { return os.Rename(p.path(from), p.path(to)) }

func (p place) exchange(a, b string) error {
	return unix.RenamexNp(p.path(a), p.path(b), unix.RENAME_SWAP)
}

func (p place) moveExclusively(from, to string) error {
	err := unix.RenamexNp(p.path(from), p.path(to), unix.RENAME_EXCL)
	if errors.Is(err, fs.ErrExist) {
		return ErrChanged
	}
	return err
}
