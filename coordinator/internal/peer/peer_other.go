//go:build !linux

package peer

import (
	"errors"
	"net"
)

// Supported says whether Of can work on this system.
const Supported = false

// Of refuses every client: one that cannot be identified must not act as anybody.
func Of(net.Conn) (Peer, error) { return Peer{}, errors.ErrUnsupported }
