package holder

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func punchHole(log *os.File, _ fs.FileInfo, length int64) {
	const block = 4096
	// fpunchhole_t is laid out as the start of fstore_t, and takes only whole blocks.
	_ = unix.FcntlFstore(log.Fd(), unix.F_PUNCHHOLE, &unix.Fstore_t{Length: length / block * block})
}
