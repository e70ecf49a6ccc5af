package holder

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func punchHole(log *os.File, info fs.FileInfo, length int64) {
	if worthPunching(info, length) {
		_ = unix.Fallocate(int(log.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, length)
	}
}

// worthPunching is false where the hole is there already.
func worthPunching(info fs.FileInfo, length int64) bool {
	facts, ok := info.Sys().(*syscall.Stat_t)
	return ok && facts.Blocks*512 > info.Size()-length+2*int64(facts.Blksize) //nolint:unconvert // its type varies
}
