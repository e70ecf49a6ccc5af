package client

import (
	"errors"
	"net"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
)

func self() lease.UserID {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return ""
	}
	return lease.UserID(user.User.Sid.String())
}

func userOf(conn net.Conn) (lease.UserID, error) {
	if owned, ok := conn.(interface{ Owner() lease.UserID }); ok {
		return owned.Owner(), nil
	}
	return "", errors.ErrUnsupported
}
