//go:build !linux

package compat

import (
	"errors"
	"io/fs"
	"os"
	"runtime"

	"github.com/dibs-gpu/dibs/lease"
)

// files can tell here only whether a lock exists: it cannot test for an OS lock, or drop its rights.
type files struct{}

func newFiles(lease.UserID, lease.GroupID) *files { return &files{} }

func (*files) close() {}

func (*files) read(path, _ string) contents {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return contents{}
	}
	return contents{trouble: "dibs cannot judge a lock file on " + runtime.GOOS}
}

func (*files) write(string, Change) error { return errors.ErrUnsupported }

func (*files) rehearse(string) error { return errors.ErrUnsupported }

func lockersOf(uint64) string { return "" }
