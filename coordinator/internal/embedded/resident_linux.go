package embedded

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// unpopulate takes the database's pages out of this process, where etcd has mapped them all in.
// Most are history that nobody will read. It must not run beside a defragmentation, which moves the mapping.
func unpopulate(database string) {
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x r--s", &from, &to); err == nil && strings.HasSuffix(line, " "+database+"\n") {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
		}
	}
}
