//go:build unix

package folders

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/gofrs/flock"
)

var umask sync.Mutex

func withoutUmask(create func() error) error {
	umask.Lock()
	defer umask.Unlock()
	defer syscall.Umask(syscall.Umask(0))
	return create()
}

func uidOf(info fs.FileInfo) int {
	if sys, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(sys.Uid)
	}
	return -1
}

func ownedByUs(info fs.FileInfo) bool { return uidOf(info) == os.Geteuid() }

// ElsewhereRemedy is for a user whose own folder cannot have the store.
const ElsewhereRemedy = "set XDG_STATE_HOME to a folder that you may write to, or have root run the coordinator:  sudo dibs service install"

func stateFolder() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		user, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		state = filepath.Join(user, ".local", "state")
	}
	return filepath.Join(state, "dibs", machine()), nil
}

// machine keeps boxes apart that share home folders over the network. A host name would not do: it can change.
func machine() string {
	data, _ := os.ReadFile("/etc/machine-id")
	id := strings.TrimSpace(string(data))
	return cmp.Or(id[:min(len(id), 12)], "box")
}

// folderLock locks a folder itself. Any user can take such a lock, nobody can
// delete it by mistake, and systemd does not clean a locked folder out of /tmp.
func folderLock(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

func mkdirShared(dir string, mode fs.FileMode) error {
	return withoutUmask(func() error { return os.Mkdir(dir, mode) })
}

func mkdirPrivate(dir string) error { return os.MkdirAll(dir, 0o700) }

// OpenOwn opens a file for reading. It follows a link only to a plain file of the link's owner, which is all that an inherited job may lend.
func OpenOwn(path string) (*os.File, error) {
	link, err := os.Lstat(path)
	if err != nil || link.Mode().Type() != fs.ModeSymlink {
		return os.Open(path)
	}
	lent := func(info fs.FileInfo, err error) bool {
		return err == nil && info.Mode().IsRegular() && uidOf(info) == uidOf(link)
	}
	if lent(os.Stat(path)) {
		if file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0); err != nil || lent(file.Stat()) {
			return file, err
		} else if err := file.Close(); err != nil {
			return nil, err
		}
	}
	return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
}

func rename(from, to string) error { return os.Rename(from, to) }
