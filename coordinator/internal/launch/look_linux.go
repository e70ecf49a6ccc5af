package launch

import (
	"errors"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Stat looks at a path with the account's rights, so that the answer tells its user nothing that they could not find out.
func (a Account) Stat(path string) (fs.FileInfo, error) {
	credential, err := a.credential()
	if err != nil {
		return nil, err
	} else if credential == nil {
		return os.Stat(path)
	}
	own, err := unix.Getgroups()
	if err != nil {
		return nil, err
	}
	groups := make([]int, len(credential.Groups))
	for i, group := range credential.Groups {
		groups[i] = int(group)
	}
	runtime.LockOSThread()
	defer func() {
		// A thread that cannot be root's again stays locked, and ends with its goroutine.
		if actAs(os.Geteuid(), os.Getegid(), own) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := actAs(int(credential.Uid), int(credential.Gid), groups); err != nil {
		return nil, err
	}
	return os.Stat(path)
}

// actAs changes the ids by which this thread alone reaches files.
func actAs(user, group int, groups []int) error {
	err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(group), unix.Setfsuid(user))
	// Those last two never report a failure.
	if now, _ := unix.SetfsuidRetUid(-1); err == nil && now != user {
		return unix.EPERM
	}
	return err
}
