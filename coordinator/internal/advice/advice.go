// Package advice adds a remedy to the failures that several parts of the coordinator can meet.
package advice

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Quote is for a path in a remedy. On Windows no path has a double quote, which all of its shells understand.
func Quote(text string) string {
	if runtime.GOOS == "windows" && !strings.ContainsAny(text, "$`") {
		return `"` + text + `"`
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// DiskFull goes by the text, because etcd flattens some of its errors.
func DiskFull(err error) bool {
	const onWindows syscall.Errno = 112 // ERROR_DISK_FULL
	return runtime.GOOS == "windows" && strings.Contains(err.Error(), onWindows.Error()) ||
		strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error())
}

// OnDisk adds the remedy to a failure to write, where there is one.
func OnDisk(err error) error {
	switch {
	case DiskFull(err):
		return protocol.Errorf(protocol.Failed, "%w", err).With("free some space on that disk, then try again; running jobs keep their cards")
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return protocol.Errorf(protocol.Failed, "%w", err).With("make that folder writable, or have its owner start the coordinator:  dibs serve --detach")
	default:
		return err
	}
}

// OnFolders is OnDisk for a coordinator that cannot make or take its folders.
func OnFolders(layout folders.Layout, err error) error {
	path, _ := errors.AsType[*fs.PathError](err)
	switch refused := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOTDIR); {
	case errors.As(err, new(*protocol.Error)):
		return err
	case !refused:
		return OnDisk(err)
	case layout.Run == protocol.ServiceEndpoint:
		return protocol.Errorf(protocol.NotAllowed, "%w", err).With("this box's coordinator is a system service; to start it:  sudo dibs service install")
	case layout.Run != protocol.SharedEndpoint:
		// Another DIBS_HOME would be no remedy: it sees none of this one's holds.
		return protocol.Errorf(protocol.Failed, "%w", err).With("make that folder writable, or have its owner start the coordinator:  dibs serve --detach")
	case path != nil && !within(string(layout.Run), path.Path):
		return protocol.Errorf(protocol.Failed, "%w", err).With(folders.ElsewhereRemedy)
	default:
		return OnDisk(err)
	}
}

func within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// OnStore is for a box's own store that cannot be used.
func OnStore(layout folders.Layout, cause error) error {
	failure := protocol.Errorf(protocol.Unavailable, "cannot use the store in %s: %w", layout.Data, cause)
	switch {
	case DiskFull(cause):
		return failure.With("free some space on that disk (the store needs 200 MiB), then try again; running jobs keep their cards")
	case errors.Is(cause, fs.ErrPermission), errors.Is(cause, syscall.EROFS):
		return failure.With("make that folder and its files writable for this user, then try again")
	case errors.Is(cause, store.ErrFormat):
		return failure
	case protocol.HasCode(cause, protocol.InvalidRequest):
		return cause
	default:
		if members, _ := filepath.Glob(filepath.Join(layout.Lab(), "member-*")); len(members) > 0 {
			failure = failure.With(fmt.Sprintf("if only this box's copy of the lab's store is damaged, move the folder member-* out of %s", layout.Lab()), lab.NewCopy)
		}
		return failure.With(fmt.Sprintf("if it is damaged, move it aside; running jobs keep their cards, and the history stays behind:  mv %s %s",
			Quote(layout.Data), Quote(layout.Data+".damaged")))
	}
}

// OnMember is OnStore for the etcd in dir, which may be this box's copy of a lab's store.
func OnMember(layout folders.Layout, dir string, cause error) error {
	if dir == layout.Store() || DiskFull(cause) {
		return OnStore(layout, cause)
	}
	moveAside := fmt.Sprintf("if it is damaged, move it aside; running jobs keep their cards:  mv %s %s", Quote(dir), Quote(dir+".damaged"))
	return protocol.Errorf(protocol.Unavailable, "cannot use the lab's store in %s: %w", dir, cause).With(moveAside, lab.NewCopy)
}

// Impossible refuses a request that no card could meet.
func Impossible(reason string) error {
	return protocol.Errorf(protocol.Impossible, "%s", reason).With("ask for less; to see the cards:  dibs status", "if you have changed DIBS_CARDS or the config, restart the coordinator:  dibs stop")
}
