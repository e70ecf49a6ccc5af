package compat

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// onSpareThread runs work on a thread that ends with it. The first thread will not do: its ids are the process's.
func onSpareThread(work func()) {
	placed := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			onSpareThread(work)
			runtime.UnlockOSThread()
			close(placed)
			return
		}
		close(placed)
		work()
	}()
	<-placed
}

func become(id lease.UserID, fallback lease.GroupID) (walker, error) {
	uid, err := strconv.ParseUint(string(id), 10, 32)
	if err != nil {
		return walker{}, fmt.Errorf("%q is not a user id", id)
	}
	w := walker{uid: uint32(uid)}
	if self := os.Geteuid(); uid == 0 || int(uid) == self {
		return w, nil
	} else if self != 0 {
		w.proxy = true
		return w, nil
	}

	const nobody = "65534"
	names := []lease.GroupID{cmp.Or(fallback, nobody)}
	if account, err := holder.AccountOf(id, time.Second); err == nil {
		names = account.Groups(time.Second)
	}
	groups := make([]int, len(names))
	for i, name := range names {
		if groups[i], err = strconv.Atoi(string(name)); err != nil {
			return w, fmt.Errorf("%q is not a group id", name)
		}
	}
	// The file system ids, and these calls, are the thread's own. Leaving root drops its right to override permissions.
	err = errors.Join(unix.Setgroups(groups), unix.Setfsgid(groups[0]), unix.Setfsuid(int(uid)))
	nowUser, _ := unix.SetfsuidRetUid(-1)
	nowGroup, _ := unix.SetfsgidRetGid(-1)
	if err != nil || nowUser != int(uid) || nowGroup != groups[0] {
		return w, fmt.Errorf("cannot take the rights of user %s: %w", id, cmp.Or[error](err, unix.EPERM))
	}
	return w, nil
}
