package compat

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// open notes the file's lock and its drive in c. It returns no file, and no error, if a process has it open for itself alone.
// Any other account that reaches the coordinator is an administrator's, so a guest may read all.
func (walker) open(c *contents, path string) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	// Shared in every way, so that a lane can write or delete it while we read.
	handle, err := windows.CreateFile(name, windows.GENERIC_READ, windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE|windows.FILE_SHARE_DELETE, nil, windows.OPEN_EXISTING, 0, 0)
	if c.locked = errors.Is(err, windows.ERROR_SHARING_VIOLATION); c.locked {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	c.locked, c.owner = isLocked(handle), holder.Self()
	// Links and drive letters are resolved here. WSL's own files count as a share too.
	final := make([]uint16, windows.MAX_LONG_PATH)
	if _, err := windows.GetFinalPathNameByHandle(handle, &final[0], uint32(len(final)), 0); err == nil && strings.HasPrefix(windows.UTF16ToString(final), `\\?\UNC\`) {
		c.share = "network"
	}
	return os.NewFile(uintptr(handle), path), nil
}

// isLocked can only test for a lock on some of the file's bytes by taking one, for a few microseconds.
func isLocked(handle windows.Handle) bool {
	const all = math.MaxUint32
	// The second try tells a holder from another reader like this one.
	for range 2 {
		err := windows.LockFileEx(handle, windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, all, all>>1, new(windows.Overlapped))
		if !errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
			_ = windows.UnlockFileEx(handle, 0, all, all>>1, new(windows.Overlapped))
			return false
		}
		time.Sleep(50 * time.Microsecond)
	}
	return true
}

// move waits out a lane or a virus scanner that is reading the file, which keeps it from being renamed.
func (p place) move(from, to string, flags uint32) error {
	source, err1 := windows.UTF16PtrFromString(p.path(from))
	target, err2 := windows.UTF16PtrFromString(p.path(to))
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Second); ; time.Sleep(5 * time.Millisecond) {
		err := windows.MoveFileEx(source, target, flags)
		if inUse := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED); !inUse || time.Now().After(deadline) {
			return err
		}
	}
}

func (p place) rename(from, to string) error {
	return p.move(from, to, windows.MOVEFILE_REPLACE_EXISTING)
}

func (place) exchange(_, _ string) error { return errors.ErrUnsupported }

func (p place) moveExclusively(from, to string) error {
	err := p.move(from, to, 0)
	if errors.Is(err, fs.ErrExist) {
		return ErrChanged
	}
	return err
}
