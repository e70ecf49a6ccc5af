package compat

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// shares are the file systems that another machine may write to, by their magic numbers.
var shares = map[uint32]string{
	unix.NFS_SUPER_MAGIC: "NFS", unix.SMB_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB", unix.CIFS_SUPER_MAGIC: "SMB",
	unix.V9FS_MAGIC: "9P", unix.CEPH_SUPER_MAGIC: "Ceph", unix.AFS_FS_MAGIC: "AFS", unix.AFS_SUPER_MAGIC: "AFS", unix.FUSE_SUPER_MAGIC: "FUSE",
	unix.OCFS2_SUPER_MAGIC: "OCFS2", 0x0bd00bd0: "Lustre", 0x47504653: "GPFS", 0x19830326: "BeeGFS", 0x01161970: "GFS2", 0x786f4256: "VirtualBox",
}

func (w walker) look(c *contents, path, inner string) error {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) == nil {
		c.instance = fmt.Sprint(stat.Ino, stat.Ctim)
	}
	return w.read(c, unix.AT_FDCWD, path, inner)
}

// testLock also sees the locks of this very process.
const testLock = unix.F_OFD_GETLK

// read fills in c, and leaves it empty if there is no lock. inner names the line's file in a lock that is a folder.
func (w walker) read(c *contents, dir int, path, inner string) error {
	file, err := w.open(dir, path, true, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	if c.folder = file.is(unix.S_IFDIR); c.folder {
		folder := file
		defer folder.close()
		if inner == "" {
			if inner, err = w.onlyFile(folder); err != nil {
				return err
			}
		}
		if file, err = w.open(folder.fd, inner, true, 0); err != nil {
			return fmt.Errorf("it is a folder, and its %s: %w", inner, err)
		}
	}
	return w.readFile(c, file)
}

func (w walker) onlyFile(folder entry) (string, error) {
	if err := w.allow(folder, mayRead); err != nil {
		return "", err
	}
	listable, err := openEntry(folder.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return "", err
	}
	list := os.NewFile(uintptr(listable.fd), "lock")
	defer list.Close()
	return onlyName(list)
}

func (w walker) readFile(c *contents, e entry) error {
	defer e.close()
	var system unix.Statfs_t
	// The files of /proc let a process read what belongs to itself, whatever ids its thread has.
	if err := unix.Fstatfs(e.fd, &system); err != nil || !e.is(unix.S_IFREG) || system.Type == unix.PROC_SUPER_MAGIC || system.Type == unix.SYSFS_MAGIC {
		return errors.New("it is not a regular file")
	}
	if err := w.allow(e, mayRead); err != nil {
		return err
	}
	c.present, c.locked, c.inode = true, isLocked(e.fd), e.stat.Ino
	data, err := io.ReadAll(io.LimitReader(descriptor(e.fd), largestLine+1))
	if err != nil {
		return err
	}
	// Its times are read after its text, so that a line which has just been written never has those of the one before.
	if err := unix.Fstat(e.fd, &e.stat); err != nil {
		return err
	}
	c.data, c.owner = data, lease.UserID(strconv.Itoa(int(e.stat.Uid)))
	c.origin = origin{
		share: shares[uint32(system.Type)], windows: system.Type == unix.V9FS_MAGIC && holder.InWSL(),
		written: time.Unix(e.stat.Mtim.Unix()), changed: time.Unix(e.stat.Ctim.Unix()),
	}
	return nil
}

// descriptor reads without an os.File, which would cost each look a visit to the poller.
type descriptor int

func (fd descriptor) Read(buffer []byte) (int, error) {
	n, err := unix.Read(int(fd), buffer)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

// lockersOf lists the processes that hold a lock on a file. Reading /proc/locks pauses all locking on the box for a moment.
func lockersOf(inode uint64) (pids string) {
	table, _ := os.ReadFile("/proc/locks")
	for line := range strings.Lines(string(table)) {
		// "1: FLOCK ADVISORY WRITE 4120 fe:00:9977 0 EOF". A waiter's line has an arrow too.
		if words := strings.Fields(line); len(words) == 8 && strings.HasSuffix(words[5], ":"+strconv.FormatUint(inode, 10)) {
			pids += " " + words[4]
		}
	}
	return pids
}
