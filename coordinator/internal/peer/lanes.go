package peer

import (
	"fmt"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Actor is the caller as a record names them.
func (p Peer) Actor() lease.Actor {
	return lease.Actor{User: p.User.Name, Lane: p.Caller.Lane, Reason: p.Caller.Reason}
}

// Maker is lease.Request.Maker, for a request that names this lane.
func (p Peer) Maker(named string) string {
	if !p.Caller.Guard || p.Caller.Lane == p.Lane(named) {
		return ""
	}
	return p.Caller.Lane
}

// Owns reports whether work is that of the caller's own lane. A client that names no lane is taken to own all of its user's.
func (p Peer) Owns(r lease.Request, here lease.BoxID) bool {
	return r.BelongsTo(p.User, here) && (p.Caller.Lane == "" || r.OfLane(p.Caller.Lane))
}

// CheckLane refuses a guarded caller another lane's work. verb says what they would do.
func (p Peer) CheckLane(r lease.Request, here lease.BoxID, verb string) error {
	if !p.Caller.Guard || p.Owns(r, here) {
		return nil
	}
	// An agent would follow a remedy that overrules the guard.
	return protocol.Errorf(protocol.NotAllowed, "%s %s belongs to lane %s (%s), and you are lane %s, so lanes.guard does not let you %s it", r.Kind, r.JobName(), r.Lane, r.User.Name, p.Caller.Lane, verb).
		With(fmt.Sprintf("leave it to that lane, or ask %s; only a person may overrule the guard, as --help says", r.User.Name))
}
