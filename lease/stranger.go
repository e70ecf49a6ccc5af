package lease

import (
	"fmt"
	"time"
)

// Stranger is a process that a probe has seen on a held card, and that had no hold there.
type Stranger struct {
	Card    string `json:"card"`
	PID     PID    `json:"pid"`
	Program string `json:"program"`
	User    string `json:"user"`
	// Lane is set if it belongs to a hold of other cards, or of none.
	Lane string `json:"lane,omitempty"`
	// Peak is the most memory that it was seen to have there, or zero if the tool does not say.
	Peak  MiB       `json:"peak_mib,omitempty"`
	First time.Time `json:"first_seen"`
	Last  time.Time `json:"last_seen"`
}

// String leaves out what changes from one probe to the next.
func (s Stranger) String() string {
	how := "outside dibs"
	if s.Lane != "" {
		how = "for lane " + s.Lane + ", which was not granted it"
	}
	return fmt.Sprintf("pid %d (%s, user %s) used %s %s", s.PID, s.Program, s.User, s.Card, how)
}

// Disturbance tells a holder of a stranger.
func (h Hold) Disturbance(s Stranger) string {
	return fmt.Sprintf("%s %s did not have its card to itself: %s", h.Kind, h.JobName(), s)
}
