//go:build unix

package spool_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const stdout = "kept/" + a + ".stdout"

// inherit returns a spool whose job a writes to an older one, as after the service has taken over.
func inherit(t *testing.T, output string) (x, old box) {
	x, old = newBox(t), newBox(t)
	old.add(a)
	old.start(a, output)
	x.add(a)
	must(t, os.Remove(x.path("active/"+a+".result")))
	for _, path := range old.Written(a) {
		must(t, os.Symlink(path, x.path(strings.TrimPrefix(path, old.dir))))
	}
	return x, old
}

func (x box) stat(name string) fs.FileInfo {
	x.t.Helper()
	info, err := os.Lstat(x.path(name))
	must(x.t, err)
	return info
}

func TestSpoolIsPrivateWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	x := newBox(t)
	x.add(a)
	x.complete(b)
	for _, name := range append(x.files(), ".", "active", "kept") {
		if mode := x.stat(name).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
}

func TestOnlyAJobThatHadAKeeperHasWrittenFiles(t *testing.T) {
	x := newBox(t)
	x.add(a, b)
	x.start(a, "")
	equal(t, len(x.Written(a)), 3)
	equal(t, x.Written(b), nil)
}

func TestInheritedJobIsReadThroughItsLinks(t *testing.T) {
	x, old := inherit(t, "before")
	old.start(a, " and after")
	equal(t, x.unfinished(), []lease.HoldID{a})
	equal(t, x.started(a), true)
	equal(t, string(x.log(a, 0, noLimit).Data), "before and after")
}

func TestFinishCopiesTheEndOfAnInheritedLogAndLeavesTheOriginal(t *testing.T) {
	output := strings.Repeat("x", 1<<20) + "the end"
	x, old := inherit(t, output)
	x.Finish(finished(a), 7)
	equal(t, string(old.read(stdout)) == output, true)
	must(t, os.RemoveAll(old.dir))
	equal(t, string(x.read(stdout)) == strings.Repeat("\x00", 1<<20)+"the end", true)
}

func TestNewKeeperDoesNotWriteThroughLinks(t *testing.T) {
	x, old := inherit(t, "before")
	x.start(a, " and after")
	equal(t, string(x.read(stdout)), "before and after")
	equal(t, string(old.read(stdout)), "before")
	for _, name := range x.files() {
		equal(t, x.stat(name).Mode().IsRegular(), true)
	}
}

func TestLinkToAnythingButAPlainFileIsNotFollowed(t *testing.T) {
	for name, replace := range map[string]func(path string) error{
		"pipe":    func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"folder":  func(path string) error { return os.Mkdir(path, 0o700) },
		"nothing": func(string) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			x, old := inherit(t, "")
			for _, path := range old.Written(a) {
				must(t, os.Remove(path))
				must(t, replace(path))
			}
			_, err := x.ReadLog(a, protocol.Stdout, 0, noLimit)
			fails(t, err, fs.ErrNotExist)
			equal(t, x.started(a), true)
			x.Finish(finished(a), noLimit)
			equal(t, x.files(), []string{filepath.Join("kept", a+".json")})
		})
	}
}
