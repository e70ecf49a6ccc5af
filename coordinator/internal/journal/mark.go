package journal

import (
	"fmt"

	"github.com/dibs-gpu/dibs/lease"
)

// Mark tells apart the versions of one hold that are worth a write.
type Mark struct {
	// Granted is false of a request.
	Granted bool

	conflict, lapses bool
	deadline         int64
	descendants      string
	checks           int
	cancel           lease.User
}

// MarkOf returns that of a hold, or of a request as a hold with no cards.
func MarkOf(h lease.Hold) Mark {
	mark := Mark{Granted: h.Placed(), conflict: h.Conflict, lapses: h.Imposed.Lapse > 0, deadline: h.Deadline.UnixMilli(), checks: len(h.Checks), cancel: h.Cancel}
	if len(h.Descendants) > 0 {
		mark.descendants = fmt.Sprint(h.Descendants)
	}
	return mark
}
