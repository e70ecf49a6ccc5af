//go:build unix

package folders

import (
	"io/fs"
	"os"
	"sync"
	"syscall"
)

var umask sync.Mutex

func withoutUmask(create func() error) error {
	umask.Lock()
	defer umask.Unlock()
	defer syscall.Umask(syscall.Umask(0))
	return create()
}

func ownedByUs(info fs.FileInfo) bool {
	sys, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(sys.Uid) == os.Geteuid()
}
