//go:build unix

package journal

import (
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
)

// readFlags keep a FIFO from hanging the reader.
const readFlags = os.O_RDONLY | syscall.O_NONBLOCK

func ownerOf(_ *os.File, info fs.FileInfo) lease.UserID {
	if sys, ok := info.Sys().(*syscall.Stat_t); ok {
		return lease.UserID(strconv.FormatUint(uint64(sys.Uid), 10))
	}
	return "unknown"
}

func (f folder) unlink(name string) error { return f.root.Remove(name) }
