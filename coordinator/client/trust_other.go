//go:build !linux

package client

import (
	"errors"
	"net"
)

func userOf(net.Conn) (int, error) { return 0, errors.ErrUnsupported }
