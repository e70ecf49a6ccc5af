//go:build !linux

package launch

import (
	"errors"
	"io/fs"
	"os"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// Stat looks at a path only for the coordinator's own user: here a thread cannot take another's rights.
func (a Account) Stat(path string) (fs.FileInfo, error) {
	if a.User != holder.Self() {
		return nil, errors.ErrUnsupported
	}
	return os.Stat(path)
}
