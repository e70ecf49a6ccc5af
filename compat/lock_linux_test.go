package compat_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestRecycledPidCannotBeOlder(t *testing.T) {
	s := newScene(t)
	first, _ := holder.Find(1)
	started, _ := holder.Started(first)
	if time.Since(started.Latest) < 5*time.Second {
		t.Skip("this machine has no process that is old enough")
	}
	s.expect("pid 1", s.judge(s.fill("pid=PARENT born=NOW\n"), compat.Setting{}), "undecidable older-process")
}

func TestOSLockIsAliveWhateverTheLineSays(t *testing.T) {
	for name, lock := range map[string]func(fd uintptr) error{
		"flock":        func(fd uintptr) error { return syscall.Flock(int(fd), syscall.LOCK_EX) },
		"shared flock": func(fd uintptr) error { return syscall.Flock(int(fd), syscall.LOCK_SH) },
		"fcntl": func(fd uintptr) error {
			return unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: 5, Len: 1})
		},
	} {
		s := newScene(t)
		s.expect("unlocked", s.judge(s.fill("pid=DEAD\n"), compat.Setting{}), "dead pid-gone")
		file, err := os.OpenFile(s.path, os.O_RDWR, 0)
		must(t, errors.Join(err, lock(file.Fd())))
		s.expect(name, s.look(compat.Setting{}), "alive os-lock")
		s.expect(name, s.look(compat.Setting{Dialect: lease.Dialect{Flock: true}}), "alive os-lock")
		must(t, file.Close())
	}
}

func TestWhatIsAtThePath(t *testing.T) {
	const unreadable = "undecidable unreadable"
	inside := func(s *scene, names ...string) error {
		err := os.Mkdir(s.path, 0o755)
		for _, name := range names {
			err = errors.Join(err, os.WriteFile(filepath.Join(s.path, name), []byte(s.fill("pid=DEAD\n")), 0o644))
		}
		return err
	}
	for name, c := range map[string]struct {
		make func(s *scene) error
		file string
		want string
	}{
		"nothing":       {make: func(*scene) error { return nil }, want: "none"},
		"an empty file": {make: func(s *scene) error { return os.WriteFile(s.path, nil, 0o644) }, want: "undecidable flawed"},
		"a terabyte": {want: "undecidable flawed", make: func(s *scene) error {
			return errors.Join(os.WriteFile(s.path, []byte(s.fill("pid=DEAD\n")), 0o644), os.Truncate(s.path, 1<<40))
		}},
		"a FIFO":             {make: func(s *scene) error { return syscall.Mkfifo(s.path, 0o644) }, want: unreadable},
		"a dangling link":    {make: func(s *scene) error { return os.Symlink("nowhere", s.path) }, want: unreadable},
		"a link to itself":   {make: func(s *scene) error { return os.Symlink(s.path, s.path) }, want: unreadable},
		"a link to a device": {make: func(s *scene) error { return os.Symlink("/dev/zero", s.path) }, want: unreadable},
		"a link into /proc":  {make: func(s *scene) error { return os.Symlink("/proc/self/status", s.path) }, want: unreadable},
		"a link to a line": {want: "dead pid-gone", make: func(s *scene) error {
			return errors.Join(os.WriteFile(s.path+".real", []byte(s.fill("pid=DEAD\n")), 0o644), os.Symlink("gpu.lock.real", s.path))
		}},
		"an empty folder":                {make: func(s *scene) error { return inside(s) }, want: unreadable},
		"a folder with a line":           {make: func(s *scene) error { return inside(s, "owner") }, want: "dead pid-gone"},
		"a folder with two files":        {make: func(s *scene) error { return inside(s, "owner", "log") }, want: unreadable},
		"a folder with the named file":   {make: func(s *scene) error { return inside(s, "owner", "log") }, file: "owner", want: "dead pid-gone"},
		"a folder without the named one": {make: func(s *scene) error { return inside(s, "log") }, file: "owner", want: unreadable},
	} {
		s := newScene(t)
		must(t, c.make(s))
		s.expect(name, s.look(compat.Setting{Dialect: lease.Dialect{File: c.file}}), c.want)
	}
}
