package journal

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
)

const readFlags = os.O_RDONLY

// ownerOf counts Administrators, who own what an elevated process makes, as root.
func ownerOf(file *os.File, _ fs.FileInfo) lease.UserID {
	var owner *windows.SID
	descriptor, err := windows.GetSecurityInfo(windows.Handle(file.Fd()), windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION)
	if err == nil {
		owner, _, err = descriptor.Owner()
	}
	switch {
	case err != nil:
		return "unknown"
	case owner.IsWellKnown(windows.WinBuiltinAdministratorsSid):
		return "0"
	default:
		return lease.UserID(owner.String())
	}
}

// unlink goes by path, because Wine lacks the call that a Root uses. The folder is open, so it cannot have been swapped.
func (f folder) unlink(name string) error { return os.Remove(filepath.Join(f.root.Name(), name)) }
