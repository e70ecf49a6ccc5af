package commands

import (
	"os"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// ownName is the caller's user, as the coordinator names it: with no domain, and by its id if it has no account.
func ownName() (string, error) {
	if runtime.GOOS == "windows" {
		account, err := user.Current()
		if err != nil {
			return "", err
		}
		return account.Username[strings.LastIndex(account.Username, `\`)+1:], nil
	}
	const patience = 2 * time.Second
	id := strconv.Itoa(os.Geteuid())
	account, err := holder.AccountOf(lease.UserID(id), patience)
	if err != nil {
		return id, nil //nolint:nilerr // the coordinator falls back on the id too
	}
	return account.Name, nil
}
