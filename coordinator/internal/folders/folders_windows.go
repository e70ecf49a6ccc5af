package folders

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"github.com/gofrs/flock"
	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease/holder"
)

func withoutUmask(create func() error) error { return create() }

func ownedByUs(fs.FileInfo) bool { return true }

// ElsewhereRemedy is for a user whose own folder cannot have the store.
const ElsewhereRemedy = "set LOCALAPPDATA to a folder that you may write to"

func stateFolder() (string, error) {
	local, err := os.UserCacheDir() // LOCALAPPDATA, which does not roam to other boxes
	return filepath.Join(local, "dibs"), err
}

// folderLock uses a file, since Windows cannot lock a folder. Nobody can delete it while it is open.
func folderLock(dir string) *flock.Flock { return flock.New(filepath.Join(dir, "lock")) }

// mkdirShared lets every account that has logged on start the next coordinator there.
func mkdirShared(dir string, _ fs.FileMode) error { return mkdirFor("AU", dir) }

// mkdirPrivate gives the folder an access list of its own, because DIBS_HOME may be on a disk that is open to all.
func mkdirPrivate(dir string) error {
	err := os.MkdirAll(filepath.Dir(dir), 0o700)
	if err == nil {
		err = mkdirFor(string(holder.Self()), dir)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func mkdirFor(trustee, dir string) error {
	name, err1 := windows.UTF16PtrFromString(dir)
	descriptor, err2 := windows.SecurityDescriptorFromString("D:P(A;OICI;FA;;;" + trustee + ")(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)")
	err := errors.Join(err1, err2)
	if err == nil {
		err = windows.CreateDirectory(name, &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor})
	}
	if err != nil {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: err}
	}
	return nil
}

// OpenOwn opens a file for reading.
func OpenOwn(path string) (*os.File, error) { return os.Open(path) }

// rename waits out a reader or a virus scanner that has either file open.
func rename(from, to string) error {
	for deadline := time.Now().Add(time.Second); ; time.Sleep(5 * time.Millisecond) {
		err := os.Rename(from, to)
		if !errors.Is(err, windows.ERROR_SHARING_VIOLATION) && !errors.Is(err, windows.ERROR_ACCESS_DENIED) || time.Now().After(deadline) {
			return err
		}
	}
}
