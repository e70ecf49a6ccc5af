package peer

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Self is the coordinator's own user.
func Self() lease.User { return Known(holder.Self()) }

// Lane is the one that the caller has named, or else their own.
func (p Peer) Lane(named string) string { return cmp.Or(strings.TrimSpace(named), p.User.Name) }

// CheckPriority refuses one that the caller may not ask for.
func (p Peer) CheckPriority(priority int) error {
	if priority > 0 && !p.Admin {
		return protocol.Errorf(protocol.NotAllowed, "only root and the coordinator's user may raise a priority above 0").
			With("leave out --priority, or give a negative one")
	}
	return nil
}

// Manages reports whether a caller on the box here may see all of a request, and change it.
func (p Peer) Manages(r lease.Request, here lease.BoxID) bool {
	return p.Admin || r.BelongsTo(p.User, here)
}

// CheckRelease refuses to end another user's request or hold unless an administrator forces it, and a guarded lane's unless it is forced.
func (p Peer) CheckRelease(r lease.Request, here lease.BoxID, force bool) error {
	switch own := r.BelongsTo(p.User, here); {
	case force && (own || p.Admin):
		return nil
	case own || p.Caller.Guard:
		return p.CheckLane(r, here, "release")
	}
	refusal := protocol.Errorf(protocol.NotAllowed, "%s belongs to lane %s (%s), not to you", r.ID, r.Lane, r.User.Name)
	if p.Admin {
		return refusal.With("only if its owner confirms that it is finished:  " + lease.ForceCommand(r.ID))
	}
	return refusal.With(fmt.Sprintf("ask %s to release it; if they confirm that it is finished, an administrator can force it:  %s", r.User.Name, lease.ForceCommand(r.ID)))
}
