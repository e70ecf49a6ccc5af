//go:build unix

package journal_test

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

func TestLinkOutOfTheFolderIsNeitherReadNorWrittenThrough(t *testing.T) {
	x, elsewhere := newBox(t), newBox(t)
	elsewhere.put(run(a), run(b))
	for _, name := range []string{a, b} {
		must(t, os.Symlink(filepath.Join(elsewhere.run, name), filepath.Join(x.run, name)))
	}
	x.has("a damaged, b damaged")
	x.put(request(a), reservation(a))
	must(t, x.Remove(b))
	x.has("a held")
	elsewhere.has("a held, b held")
	equal(t, elsewhere.entries()[0].Hold, run(a))
}

func TestPipeOrFolderIsDamageAndDoesNotHang(t *testing.T) {
	x := newBox(t)
	must(t, syscall.Mkfifo(filepath.Join(x.run, a), 0o600))
	must(t, os.Mkdir(filepath.Join(x.run, b), 0o700))
	x.has("a damaged, b damaged")
}

func TestFailedWriteLeavesNoDraft(t *testing.T) {
	x := newBox(t)
	must(t, os.Mkdir(filepath.Join(x.run, a), 0o700))
	err := x.Put(run(a), self)
	if err == nil {
		t.Fatal("an entry was written over a folder")
	}
	equal(t, files(t, x.run), []string{a})
}

func TestOtherUsersCanReadTheRunFolderWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	x := newBox(t)
	x.put(run(a))
	info, err := os.Stat(filepath.Join(x.run, a))
	must(t, err)
	equal(t, info.Mode().Perm(), 0o644)
}

func TestWriterOfALockIsTheOwnerOfItsFile(t *testing.T) {
	x := newBox(t)
	write(t, x.run, "a.lock", `{"format":1,"Writer":"4242","lock":{"path":"/srv/gpu.lock"}}`)
	entries, err := x.Locks(nil)
	must(t, err)
	equal(t, entries[0].Writer, lease.UserID(strconv.Itoa(os.Geteuid())))
}
