//go:build !linux

package launch

import (
	"errors"

	"github.com/dibs-gpu/dibs/lease"
)

// Spawn refuses: a hold that cannot follow its tree would be unsafe.
func Spawn(string, string, lease.HoldID, Account, Files) (*Keeper, error) {
	return nil, errors.ErrUnsupported
}
