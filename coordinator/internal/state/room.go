package state

import (
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// New work is refused while there is still room to end the old, and whoever has taken the most is refused first.

// CheckQueueLimit refuses one more request if the queue is full, unless its user has few of its kind there.
func (v *View) CheckQueueLimit(r *lease.Request) error {
	limit := v.box.Config.QueueLimit
	own := v.Index.Count(r)
	if len(v.Requests) < limit || own < max(1, limit/10) {
		return nil
	}
	return protocol.Errorf(protocol.QueueFull, "the queue is full: %d requests wait, and the limit is %d; %d like this one are %s's", len(v.Requests), limit, own, r.User.Name).
		With("try again later, or raise queue.limit in the config, then:  dibs stop")
}

const (
	// largeJob is the size of record from which a job is the first to be refused.
	largeJob = 8 << 10
	// endingSize is about what the end of a request adds to the store.
	endingSize = 2 << 10
)

// space returns what the store will need once every request has ended, and store.quota, which is zero if it is not known.
func (v *View) space() (needed, quota int64) {
	if v.store == nil {
		return 0, 0
	}
	used, hard := v.store.Space()
	return used + int64(len(v.Requests))*endingSize, lab.SoftQuota(hard)
}

// CheckRoom refuses a run or a reservation if the store is at its quota.
func (v *View) CheckRoom() error { return v.checkSpace(1) }

// CheckRoomForJob refuses a job sooner. size is that of its record, and own that of its user's other unfinished jobs on this box.
func (v *View) CheckRoomForJob(size, own int64) error {
	if _, quota := v.space(); quota > 0 && own > 0 && own+size > quota/4 {
		return protocol.Errorf(protocol.QueueFull, "your unfinished jobs take %d KiB of the store, and one user may have a quarter of its %d MiB", own>>10, quota>>20).
			With("try again when some have finished", "a long command takes less room as a script")
	}
	if size > largeJob {
		return v.checkSpace(0.5)
	}
	return v.checkSpace(0.75)
}

func (v *View) checkSpace(share float64) error {
	needed, quota := v.space()
	if quota == 0 || float64(needed) < share*float64(quota) {
		return nil
	}
	return protocol.Errorf(protocol.QueueFull, "the store is too full for such a request: %d of its %d MiB are taken, and the rest is kept for the work that it has", needed>>20, quota>>20).
		With("try again later, or have the administrator raise store.quota or lower history.keep in the config, then:  dibs stop")
}
