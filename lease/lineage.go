package lease

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"
)

// Each attempt at a job, and each task of an array, is a job of its own, which starts at most once.
// Their ids follow from their lineage, so that any box can find them.

// Lineage is zero for the first attempt at a job that is no task.
type Lineage struct {
	// Name is what people know the job by: the id of its first attempt, or ARRAY.N for a task.
	Name HoldID `json:"name"`
	// Seed is the Order of that first attempt, or of the array's. It tells apart two jobs that have had the same key.
	Seed int64 `json:"seed"`
	// Serial counts the earlier attempts, Ran those of them that started, and Failures those that have used up a retry.
	Serial   int `json:"serial,omitempty"`
	Ran      int `json:"ran,omitempty"`
	Failures int `json:"failures,omitempty"`
	// Array is the hold id of a task's array, and Round that array's when it queued the task.
	Array HoldID `json:"array,omitempty"`
	Round int    `json:"round,omitempty"`
}

// ID is that of the attempt.
func (l Lineage) ID() HoldID {
	return HoldID(fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendf(nil, "%s/%d/%d", l.Name, l.Seed, l.Serial))))
}

// JobName is the same for every attempt at a job.
func (r *Request) JobName() HoldID { return cmp.Or(r.Lineage.Name, r.ID) }

// TaskLineage is for the request of an array, and returns that of the first attempt at one of its tasks.
func (r *Request) TaskLineage(number int) Lineage {
	return Lineage{Name: HoldID(fmt.Sprint(r.JobName(), ".", number)), Seed: cmp.Or(r.Lineage.Seed, r.Order), Array: r.ID}
}

// Ran reports whether the attempt has started. After a restore and a reboot, a brief one's record may lack its grant.
func (j Job) Ran() bool { return j.Hold.Placed() || j.ExitCode != nil }

// Next returns the attempt that would follow a finished one.
func (j Job) Next() Job {
	r := j.Hold.Request
	r.Lineage.Name, r.Lineage.Seed = r.JobName(), cmp.Or(r.Lineage.Seed, r.Order)
	r.Lineage.Serial++
	r.ID, r.Holder, r.Expires, r.Begin = r.Lineage.ID(), Process{}, time.Time{}, j.Spec.Begin
	r.Canceller, r.NoWait = Actor{}, false
	if j.Ran() {
		r.Lineage.Ran++
		r.After, r.Awaits = "", nil
	}
	return Job{Hold: Hold{Request: r}, Spec: j.Spec, Fingerprint: j.Fingerprint, Origin: j.Origin}
}
