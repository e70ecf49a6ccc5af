package lease

import (
	"cmp"
	"fmt"
)

// Actor is who has ended or changed some work. Lane is empty if their client did not say.
type Actor struct {
	User string `json:"user"`
	Lane string `json:"lane,omitempty"`
	// Reason is the one that they gave with a force.
	Reason string `json:"reason,omitempty"`
}

// String leaves out a person's default lane.
func (a Actor) String() string {
	if a.Lane == "" || a.Lane == a.User {
		return a.User
	}
	return fmt.Sprintf("lane %s (%s)", a.Lane, a.User)
}

// Did words an act, such as "cancelled it".
func (a Actor) Did(act string) string {
	if a.Reason == "" {
		return fmt.Sprintf("%s %s", a, act)
	}
	return fmt.Sprintf("%s %s: %q", a, act, a.Reason)
}

// OfLane reports whether a request is in a lane, or was made from it.
func (r *Request) OfLane(lane string) bool { return r.Lane == lane || r.Maker == lane }

// Addressee is the lane that is told what others do to the request.
func (r *Request) Addressee() string { return cmp.Or(r.Maker, r.Lane) }
