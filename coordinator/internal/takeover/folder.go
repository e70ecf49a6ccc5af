//go:build unix

package takeover

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strconv"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
)

type uid uint32

// anyOwner is root, whose coordinator also keeps other users' files.
const anyOwner uid = 0

func (u uid) id() lease.UserID { return lease.UserID(strconv.FormatUint(uint64(u), 10)) }

func ownerOf(info fs.FileInfo) uid {
	if sys, ok := info.Sys().(*syscall.Stat_t); ok {
		return uid(sys.Uid)
	}
	return math.MaxUint32
}

var errForeign = errors.New("it is not a plain file or folder of that user's")

// folder gives up only what is its owner's, wherever their links may lead.
type folder struct {
	*os.Root
	owner uid
}

func openFolder(dir string, owner uid) (folder, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return folder{}, err
	}
	if info, err := root.Stat("."); err != nil || owner != anyOwner && ownerOf(info) != owner {
		return folder{}, errors.Join(fmt.Errorf("cannot use %s: %w", dir, errForeign), root.Close())
	}
	return folder{root, owner}, nil
}

func (f folder) open(name string) (*os.File, fs.FileInfo, error) {
	file, err := f.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || f.owner != anyOwner && ownerOf(info) != f.owner {
		return nil, nil, errors.Join(fmt.Errorf("cannot read %s: %w", file.Name(), errForeign), file.Close())
	}
	return file, info, nil
}

// copyFile makes a private copy, and returns the owner of the original. Runs of zeros stay holes, as a capped log has them.
func (f folder) copyFile(name string, to *os.Root, as string, limit int64) (uid, error) {
	source, info, err := f.open(name)
	if err != nil {
		return 0, err
	}
	defer source.Close()
	if info.Size() > limit {
		return 0, fmt.Errorf("cannot copy %s: %w", source.Name(), syscall.EFBIG)
	}
	target, err := to.OpenFile(as, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	block, zeros := make([]byte, 1<<16), make([]byte, 1<<16)
	for at, n := int64(0), 0; at < info.Size() && err == nil; at += int64(n) {
		if n, err = io.ReadFull(source, block[:min(int64(len(block)), info.Size()-at)]); err == nil && !bytes.Equal(block[:n], zeros[:n]) {
			_, err = target.WriteAt(block[:n], at)
		}
	}
	return ownerOf(info), errors.Join(err, target.Truncate(info.Size()), target.Close(), to.Chtimes(as, info.ModTime(), info.ModTime()))
}

// copyTree copies a folder, if it is there, under the same name.
func (f folder) copyTree(name string, to *os.Root) error {
	err := fs.WalkDir(f.FS(), name, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return to.MkdirAll(name, 0o700)
		default:
			_, err := f.copyFile(name, to, name, math.MaxInt64)
			return err
		}
	})
	if _, absent := f.Lstat(name); errors.Is(absent, fs.ErrNotExist) {
		return nil
	}
	return err
}
