package compat

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// A local disk answers in microseconds. The coordinator waits this long for a share that has hung.
const readPatience, writePatience = 500 * time.Millisecond, 5 * time.Second

var errHung = errors.New("its file system does not answer")

// files does all of one lock's I/O on a thread of its own. Under root that
// thread takes the user's ids, so the kernel decides what may be read and written.
type files struct {
	jobs chan func(walker, error)
	// pending is the job that did not answer in time. No other is started until it has.
	pending chan struct{}
}

func newFiles(id lease.UserID, group lease.GroupID) *files {
	f := &files{jobs: make(chan func(walker, error), 1)}
	onSpareThread(func() {
		w, err := become(cmp.Or(id, lease.UserID(strconv.Itoa(os.Geteuid()))), group)
		for job := range f.jobs {
			job(w, err)
		}
	})
	return f
}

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
	names := []string{cmp.Or(string(fallback), nobody)}
	if account, err := user.LookupId(string(id)); err == nil {
		others, _ := account.GroupIds()
		names = append([]string{account.Gid}, others...)
	}
	groups := make([]int, len(names))
	for i, name := range names {
		if groups[i], err = strconv.Atoi(name); err != nil {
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

func (f *files) close() { close(f.jobs) }

// do returns errHung if work has not finished in time. Its results must not be touched then.
func (f *files) do(patience time.Duration, work func(walker) error) error {
	if f.pending != nil {
		select {
		case <-f.pending:
		default:
			return errHung
		}
	}
	var err error
	done := make(chan struct{})
	f.pending = done
	f.jobs <- func(w walker, unusable error) {
		defer close(done)
		if err = unusable; err == nil {
			err = work(w)
		}
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-done:
		return err
	case <-timer.C:
		return errHung
	}
}

func (f *files) read(path, inner string) contents {
	var c contents
	switch err := f.do(readPatience, func(w walker) error {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil {
			c.instance = fmt.Sprint(stat.Ino, stat.Ctim)
		}
		return w.read(&c, unix.AT_FDCWD, path, inner)
	}); {
	case errors.Is(err, errHung):
		return contents{trouble: err.Error()}
	case err != nil:
		return contents{trouble: "it cannot be read: " + err.Error(), folder: c.folder, instance: c.instance}
	default:
		return c
	}
}

func (f *files) write(path string, change Change) error {
	return f.do(writePatience, func(w walker) error { return w.inFolder(path, func(p place) error { return p.apply(change) }) })
}

func (f *files) rehearse(path string) error {
	return f.do(writePatience, func(w walker) error {
		return w.inFolder(path, func(p place) error {
			draft, err := p.stage("\n", "")
			p.discard(draft, "")
			return err
		})
	})
}
