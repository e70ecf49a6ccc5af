package lease

import "time"

// JobState is how far a job has come.
type JobState string

// A job is Queued, then Running, and then one of the others for good.
const (
	Queued    JobState = "queued"
	Running   JobState = "running"
	Succeeded JobState = "succeeded"
	Failed    JobState = "failed"
	Cancelled JobState = "cancelled"
	TimedOut  JobState = "timed_out"
	// Lost is a job whose result nobody can tell any more.
	Lost JobState = "lost"
)

// JobStates lists them in that order.
func JobStates() []JobState {
	return []JobState{Queued, Running, Succeeded, Failed, Cancelled, TimedOut, Lost}
}

// Finished reports whether the state is final. One that a later release adds is taken to be.
func (s JobState) Finished() bool { return s != "" && s != Queued && s != Running }

// JobSpec is what was submitted. It is the job's identity, and is never rewritten.
type JobSpec struct {
	// Version is the protocol that it was submitted under.
	Version int      `json:"protocol_version"`
	Command []string `json:"command"`
	Dir     string   `json:"dir"`
	// Key is the name that the user gave it, if any.
	Key string `json:"key,omitempty"`
	// Box and Cards are as they were typed.
	Box           string        `json:"box,omitempty"`
	Cards         []string      `json:"cards,omitempty"`
	Anywhere      bool          `json:"anywhere,omitempty"`
	After         HoldID        `json:"after,omitempty"`
	Timeout       time.Duration `json:"timeout_ns,omitempty"`
	KillLeftovers bool          `json:"kill_leftovers,omitempty"`
	// Scripts are no part of its identity.
	Scripts []Script `json:"scripts,omitempty"`

	// Needs are its dependencies, by their names, unless After says it all.
	Needs   []Dependency `json:"needs,omitempty"`
	Retries int          `json:"retries,omitempty"`
	Begin   time.Time    `json:"begin,omitzero"`
	Paused  bool         `json:"paused,omitempty"`
	// Output is the user's own copy of its logs.
	Output string `json:"output,omitempty"`
	// StoredScript is the SHA-256 of the text that is run in place of the command's first word.
	StoredScript string `json:"stored_script,omitempty"`
	// Array is set for an array, and Task for one of its tasks.
	Array *Array `json:"array,omitempty"`
	Task  *Task  `json:"task,omitempty"`
}

// Script is a file that a job's command names, as it was when the job was submitted.
type Script struct {
	// Path is as the command has it.
	Path   string `json:"path"`
	Digest string `json:"sha256"`
}

// Job is the record of one attempt at a job. While it is unfinished, its request or its claim has the news. Its environment is never part of it.
type Job struct {
	// Hold has no cards unless the job has started.
	Hold        Hold    `json:"hold"`
	Spec        JobSpec `json:"spec"`
	Fingerprint string  `json:"fingerprint"`
	// Origin is the name of the box that it was submitted on.
	Origin string `json:"origin"`

	// The rest is zero until it has finished.
	State    JobState  `json:"state,omitempty"`
	Ended    time.Time `json:"ended,omitzero"`
	ExitCode *int      `json:"exit_code,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	// Used is what its keeper has measured.
	Used Consumption `json:"used,omitzero"`
	// Again says that its box makes another attempt.
	Again bool `json:"again,omitempty"`
	// CancelledFor names the dependency that did not succeed.
	CancelledFor HoldID `json:"cancelled_for,omitempty"`
}

// Consumption is what a command's whole tree has used. What is not known is zero.
type Consumption struct {
	CPU     time.Duration `json:"cpu_ns,omitempty"`
	PeakRAM MiB           `json:"peak_ram_mib,omitempty"`
	// OutOfMemory says that it failed after the kernel had killed one of its processes for lack of memory.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
}

// Finish returns the job as it ends now.
func (j Job) Finish(state JobState, reason string, now time.Time) Job {
	j.State, j.Reason, j.Ended = state, reason, now.UTC()
	return j
}

// CheckStatus is what a job says of one of its own checks.
type CheckStatus string

// The statuses of a check.
const (
	CheckPassed CheckStatus = "pass"
	CheckFailed CheckStatus = "fail"
	CheckNotRun CheckStatus = "not_run"
	CheckError  CheckStatus = "error"
)

// Check is a claim that a job or a run makes about itself. Nothing confirms it.
type Check struct {
	Name    string      `json:"name"`
	Command string      `json:"command,omitempty"`
	Status  CheckStatus `json:"status"`
	Detail  string      `json:"detail,omitempty"`
}

// Condition is what a job needs of another.
type Condition string

// All dependencies OnSuccess and OnEnd must be met, and any one OnFailure. Whatever does not succeed counts as a failure.
const (
	OnSuccess Condition = "success"
	OnEnd     Condition = "end"
	OnFailure Condition = "failure"
)

// Dependency names a job, an array or a task that another job waits for.
type Dependency struct {
	Job HoldID    `json:"job"`
	On  Condition `json:"on"`
}

// Dependencies lists those that a request still waits for.
func (r *Request) Dependencies() []Dependency {
	if len(r.Awaits) == 0 && r.After != "" {
		return []Dependency{{Job: r.After, On: OnSuccess}}
	}
	return r.Awaits
}

// Edits are the changes that people have made to a job since it was submitted.
type Edits struct {
	// Count is of all, and Log has the latest.
	Count int    `json:"count"`
	Log   []Edit `json:"log"`
	// Submitted is what they have replaced.
	Submitted Terms `json:"submitted"`
}

// Edit is one of them.
type Edit struct {
	By   string    `json:"by"`
	At   time.Time `json:"at"`
	What string    `json:"what"`
	// Lane and Reason are as in Actor.
	Lane   string `json:"lane,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Terms are the parts of a job's identity that are kept in its request, where an edit can change them.
type Terms struct {
	Note        string `json:"note"`
	Priority    int    `json:"priority"`
	Count       int    `json:"count"`
	Cardless    bool   `json:"cardless"`
	Memory      MiB    `json:"memory_mib"`
	DespiteBusy bool   `json:"despite_busy"`
	Demands
}

// Submitted returns them as they were before any edit.
func (r *Request) Submitted() Terms {
	if r.Edits.Count > 0 {
		return r.Edits.Submitted
	}
	return Terms{Note: r.Note, Priority: r.Priority, Count: r.Count, Cardless: r.Cardless, Memory: r.Memory, DespiteBusy: r.DespiteBusy, Demands: r.Demands}
}
