//go:build wine

package compat_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	_ "unsafe"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/compat"
)

// Wine 8 fails the call that Go deletes folders with, and not in the way that makes Go fall back. This needs -ldflags=-checklinkname=0.
//
//go:linkname deleteTheOldWay internal/syscall/windows.TestDeleteatFallback
var deleteTheOldWay bool

func init() { deleteTheOldWay = true }

func (s *scene) open(share uint32) windows.Handle {
	handle, err := windows.CreateFile(windows.StringToUTF16Ptr(s.path), windows.GENERIC_READ|windows.GENERIC_WRITE, share, nil, windows.OPEN_EXISTING, 0, 0)
	must(s.t, err)
	return handle
}

func TestFileThatIsOpenAloneOrHasALockedByteIsAlive(t *testing.T) {
	s := newScene(t)
	s.expect("unlocked", s.judge(s.fill("pid=DEAD\r\n"), compat.Setting{}), "dead pid-gone")

	alone := s.open(0)
	s.expect("open with no sharing", s.look(compat.Setting{}), "alive os-lock")
	must(t, windows.CloseHandle(alone))

	shared := s.open(windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE)
	defer windows.CloseHandle(shared)
	s.expect("merely open", s.look(compat.Setting{}), "dead pid-gone")
	must(t, windows.LockFileEx(shared, windows.LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &windows.Overlapped{Offset: 1000}))
	s.expect("one byte locked", s.look(compat.Setting{}), "alive os-lock")
}

func TestPidOfGitBashOrWSLIsNeverDead(t *testing.T) {
	s := newScene(t)
	// Windows would open the live process for this pid.
	s.expect("a pid of no Windows process", s.judge(fmt.Sprintf("pid=%d\r\n", s.live.Process.Pid+1), compat.Setting{}), "undecidable pid-boundary")

	program, err := os.ReadFile(s.live.Path)
	bash := exec.Command(filepath.Join(t.TempDir(), "bash.exe"))
	_, err2 := bash.StdinPipe()
	must(t, errors.Join(err, err2, os.WriteFile(bash.Path, program, 0o755), bash.Start()))
	s.expect("a line that bash may have written", s.judge(s.fill("pid=DEAD born=NOW\n"), compat.Setting{}), "undecidable pid-boundary")
	s.expect("one with a FILETIME", s.judge(s.fill("pid=DEAD born=OLDFILE\n"), compat.Setting{}), "dead pid-gone")
	s.expect("one with CRLF", s.judge(s.fill("pid=DEAD\r\n"), compat.Setting{}), "dead pid-gone")
	_, _ = bash.Process.Kill(), bash.Wait()
	s.expect("once bash has gone", s.judge(s.fill("pid=DEAD born=NOW\n"), compat.Setting{}), "dead pid-gone")
}

func TestLineIsRemovedOnceItsReaderLetsGo(t *testing.T) {
	s := newScene(t)
	lock := compat.Open(s.path, "", "")
	defer lock.Close()
	seen := s.judge("ours\n", compat.Setting{})
	reader, err := os.Open(s.path)
	must(t, err)
	if err := lock.Write(compat.Change{From: seen}); !errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		t.Fatalf("under a reader that stays, the removal gave %v", err)
	}
	must(t, errors.Join(reader.Close(), lock.Write(compat.Change{From: seen})))
	s.expect("the lock", s.look(compat.Setting{}), "none")
}
