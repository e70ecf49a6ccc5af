package protocol

import (
	"cmp"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// The routes that act on many jobs. They need the feature Sweeps. The first two take Selection and the last JobsUpdate, and each replies with Acted.
const (
	RouteJobsCancel Route = "/job/cancel-many"
	RouteJobsRetry  Route = "/job/retry"
	RouteJobsUpdate Route = "/job/update"
)

// MostJobsNamed is the limit for one Selection.
const MostJobsNamed = 10_000

// Selection names jobs as JobQuery does, or else has a filter. A filter covers the caller's own jobs, unless an administrator names a User.
type Selection struct {
	Envelope
	Jobs []string `json:"jobs,omitempty"`

	All    bool             `json:"all,omitempty"`
	Lane   string           `json:"lane,omitempty"`
	User   string           `json:"user,omitempty"`
	States []lease.JobState `json:"states,omitempty"`
}

// Validate refuses one that chooses in both ways, or in neither.
func (s Selection) Validate() error {
	switch filtered := s.All || s.Lane != "" || s.User != "" || len(s.States) > 0; {
	case filtered && len(s.Jobs) > 0:
		return Errorf(InvalidRequest, "name jobs or give a filter, not both")
	case !filtered && len(s.Jobs) == 0, slices.Contains(s.Jobs, ""):
		return Errorf(InvalidRequest, "name jobs by their ids or by your --id for them, or give --lane, --state, --user or --all")
	case len(s.Jobs) > MostJobsNamed:
		return Errorf(InvalidRequest, "%d jobs are named, and the limit is %d", len(s.Jobs), MostJobsNamed).With("use a filter, such as --lane")
	}
	return JobsQuery{States: s.States}.Validate()
}

// ForCancel returns what chooses the jobs of a cancel, which may name them and still spare those that run by giving the state queued.
func (s Selection) ForCancel() Selection {
	if len(s.Jobs) > 0 && slices.Equal(s.States, []lease.JobState{lease.Queued}) {
		s.States = nil
	}
	return s
}

// Acted says what became of the jobs of a Selection, by their ids.
type Acted struct {
	Envelope
	Changed []lease.HoldID `json:"changed"`
	// Unchanged are the named ones that there was nothing to do about.
	Unchanged []lease.HoldID `json:"unchanged,omitempty"`
	// Ending are those of a cancel that have not ended yet. Revived are those that a retry has brought back, because they were cancelled for another.
	Ending  []lease.HoldID `json:"ending,omitempty"`
	Revived []lease.HoldID `json:"revived,omitempty"`
	// Refusals are about single jobs, and have not stopped the rest.
	Refusals []*Error `json:"refusals,omitempty"`
	Notices  []string `json:"notices,omitempty"`
}

// JobsUpdate changes jobs in their places. An array stands for its tasks too.
type JobsUpdate struct {
	Selection
	Change JobChange `json:"change"`
}

// JobChange leaves alone what it does not give. A running job takes only Note and Timeout.
type JobChange struct {
	Priority *int    `json:"priority,omitempty"`
	Note     *string `json:"note,omitempty"`
	Paused   *bool   `json:"paused,omitempty"`
	// These are zero for no limit.
	Timeout    *time.Duration `json:"timeout_ns,omitempty"`
	MaxRunning *int           `json:"max_running,omitempty"`

	// Count is zero for no card, and Memory for whole ones.
	Count       *int       `json:"count,omitempty"`
	Cards       []string   `json:"cards,omitempty"`
	Memory      *lease.MiB `json:"memory_mib,omitempty"`
	DespiteBusy *bool      `json:"despite_busy,omitempty"`
	Box         string     `json:"box,omitempty"`
	Anywhere    bool       `json:"anywhere,omitempty"`

	// These need the feature Demands, and a zero value takes that demand back. All takes the place of Count and Cards.
	Model     *string    `json:"model,omitempty"`
	MinMemory *lease.MiB `json:"min_memory_mib,omitempty"`
	Linked    *bool      `json:"linked,omitempty"`
	All       bool       `json:"all_gpus,omitempty"`
	CPUs      *int       `json:"cpus,omitempty"`
	RAM       *lease.MiB `json:"ram_mib,omitempty"`
}

// Demanding reports whether it needs the feature Demands.
func (c JobChange) Demanding() bool {
	return c.Model != nil || c.MinMemory != nil || c.Linked != nil || c.All || c.CPUs != nil || c.RAM != nil
}

// Apply returns a job's demands as they are after the change.
func (c JobChange) Apply(d lease.Demands) lease.Demands {
	// With no card there is none to choose.
	if c.Count != nil && *c.Count == 0 {
		d = lease.Demands{Resources: d.Resources}
	}
	d.Model, d.MinMemory, d.Linked = *cmp.Or(c.Model, &d.Model), *cmp.Or(c.MinMemory, &d.MinMemory), *cmp.Or(c.Linked, &d.Linked)
	d.CPUs, d.RAM = *cmp.Or(c.CPUs, &d.CPUs), *cmp.Or(c.RAM, &d.RAM)
	d.All = c.All || d.All && c.Count == nil && len(c.Cards) == 0
	return d
}

// Chooses reports whether it changes which cards the job could have.
func (c JobChange) Chooses() bool {
	return c.Count != nil || len(c.Cards) > 0 || c.Memory != nil || c.Box != "" || c.Anywhere || c.Demanding()
}

// OnlyForQueued reports whether it has something that a running job does not take.
func (c JobChange) OnlyForQueued() bool {
	return c.Chooses() || c.Priority != nil || c.Paused != nil || c.MaxRunning != nil || c.DespiteBusy != nil
}

// Validate checks whatever can be checked without knowing the jobs.
func (u JobsUpdate) Validate() error {
	c := u.Change
	want := Want{Note: *cmp.Or(c.Note, new("")), Count: *cmp.Or(c.Count, new(0)), Cards: c.Cards, Memory: *cmp.Or(c.Memory, new(lease.MiB)), Box: c.Box}
	want.Cardless, want.Demands = c.Count != nil && *c.Count == 0, c.Apply(lease.Demands{})
	want.Linked = false // that depends on the job's number of cards
	switch {
	case !c.OnlyForQueued() && c.Note == nil && c.Timeout == nil:
		return Errorf(InvalidRequest, "there is nothing to change").With("for example:  dibs update JOB --timeout 8h")
	case c.Timeout != nil && !inRange(*c.Timeout), c.MaxRunning != nil && *c.MaxRunning < 0:
		return Errorf(InvalidRequest, "the time limit or --max-running is out of range")
	case c.Anywhere && (c.Box != "" || len(c.Cards) > 0):
		return errAnywhere()
	}
	return cmp.Or(u.Selection.Validate(), want.Validate())
}
