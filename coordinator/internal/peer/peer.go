// Package peer learns from the operating system who is at the other end of a local connection.
package peer

import (
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Peer is a connected client. Nothing in it but Caller comes from the client's own word.
type Peer struct {
	User  lease.User
	Group lease.GroupID
	// Groups are the supplementary ones.
	Groups []lease.GroupID
	// PID is in the coordinator's pid namespace, and 0 if the client has no pid there.
	PID lease.PID
	// Admin is true of root, of an elevated process on Windows, and of the user whom the coordinator runs as.
	Admin bool
	// Elevated is true only on Windows.
	Elevated bool
	// Caller has no lane if the client has sent none, as an older one does.
	Caller protocol.Caller
}

// Patience is how long a directory service has to answer. It is within what a client, or another box, will wait.
const Patience = 2 * time.Second

// Named returns the user with this id. One with no account, as in many containers, is named by the id.
func Named(id lease.UserID) lease.User { return named(id, Patience) }

// Known is Named for a caller that must not wait. It gives a directory's user by their id until the directory has answered.
func Known(id lease.UserID) lease.User { return named(id, 0) }

func named(id lease.UserID, patience time.Duration) lease.User {
	if name, err := accountName(id, patience); err == nil {
		return lease.User{ID: id, Name: name}
	}
	return lease.User{ID: id, Name: string(id)}
}
