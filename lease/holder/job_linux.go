package holder

import "golang.org/x/sys/unix"

// CapLog gives all but the last limit bytes of a log back to the disk. The offsets of the rest stay as they are.
// A job writes straight to its logs, and not through a pipe, so that it cannot die of its keeper's death.
func CapLog(fd int, limit int64) {
	var facts unix.Stat_t
	if unix.Fstat(fd, &facts) == nil && facts.Size > limit && facts.Blocks*512 > limit+2*int64(facts.Blksize) { //nolint:unconvert // its type varies
		_ = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, facts.Size-limit) // not every file system can
	}
}
