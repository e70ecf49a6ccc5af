// Package peer learns from the operating system who is at the other end of a local connection.
package peer

import (
	"github.com/dibs-gpu/dibs/lease"
)

// Peer is a connected client. Nothing in it comes from the client's own word.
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
}

// Named returns the user with this id. One with no account, as in many containers, is named by the id.
func Named(id lease.UserID) lease.User {
	if name, err := accountName(id); err == nil {
		return lease.User{ID: id, Name: name}
	}
	return lease.User{ID: id, Name: string(id)}
}
