package holder

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

func awaitExit(ctx context.Context, p lease.Process) bool {
	fd, err := unix.PidfdOpen(int(p.PID), 0)
	if err != nil {
		return false
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return false
	}
	file := os.NewFile(uintptr(fd), "pidfd")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Now()) })()
	conn, err := file.SyscallConn()
	return err == nil && conn.Read(func(fd uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n > 0 || Judge(p).Verdict == lease.Dead
	}) == nil
}
