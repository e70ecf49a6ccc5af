package protocol

import (
	"fmt"

	"github.com/dibs-gpu/dibs/lease"
)

// previousVersion may be in a stored record, and never in a request.
const previousVersion = 6

// CheckStoredVersion accepts the versions that a stored identity may have.
func CheckStoredVersion(version int) error {
	if version != previousVersion && version != Version {
		return Errorf(IncompatibleProtocol, "the record is of protocol %d, and this dibs reads those of %d and %d", version, previousVersion, Version)
	}
	return nil
}

// Command is a list of arguments or, if Argv is nil, a line for a shell.
type Command struct {
	Argv  []string
	Shell string
}

func (c Command) canonical() canonical {
	if c.Argv == nil {
		return object(member{"mode", text("shell")}, member{"shell", text(c.Shell)})
	}
	return object(member{"mode", text("argv")}, member{"argv", texts(c.Argv)})
}

// HostMaterial identifies a job in a host store, as the helper that dibs replaces wrote it. Version is the stored one.
type HostMaterial struct {
	Version                               int
	JobID, ClientID, LeaseToken           string
	CreatedAtMillis                       uint64
	WorkerName                            string
	ProjectID, WorktreeID, ManifestDigest string
	RelativeWorkingDir                    string
	TimeoutMillis                         uint64
	ResourceClass                         string
	Command                               Command
}

// Fingerprint is the SHA-256 of the material's canonical JSON. It fails for a version that no record may have.
func (m HostMaterial) Fingerprint() (string, error) {
	if err := CheckStoredVersion(m.Version); err != nil {
		return "", err
	}
	return object(
		member{"protocol_version", scalar(m.Version)}, member{"job_id", text(m.JobID)}, member{"client_id", text(m.ClientID)},
		member{"lease_token", text(m.LeaseToken)}, member{"created_at_millis", scalar(m.CreatedAtMillis)}, member{"worker_name", text(m.WorkerName)},
		member{"project_id", text(m.ProjectID)}, member{"worktree_id", text(m.WorktreeID)}, member{"manifest_digest", text(m.ManifestDigest)},
		member{"relative_working_dir", text(m.RelativeWorkingDir)}, member{"timeout_millis", scalar(m.TimeoutMillis)},
		member{"resource_class", text(m.ResourceClass)}, member{"command", m.Command.canonical()},
	).digest(), nil
}

// Fingerprint is that of a dibs job, under the version that the job has. No edit changes it, and all attempts have the same.
// The environment and the time are left out, so that the same command from a new shell is the same job.
func Fingerprint(j lease.Job) string {
	r, terms, spec := j.Hold.Request, j.Hold.Submitted(), j.Spec
	// A grant of all cards notes how many those were.
	if terms.All {
		terms.Count = 0
	}
	material := []member{
		{"protocol_version", scalar(spec.Version)}, {"job_id", text(string(r.JobName()))}, {"user", text(r.User.Name)},
		{"lane", text(r.Lane)}, {"note", text(terms.Note)}, {"box", text(spec.Box)}, {"anywhere", scalar(spec.Anywhere)},
		{"cards", texts(spec.Cards)}, {"gpus", scalar(max(terms.Count, len(spec.Cards), 1))}, {"priority", scalar(terms.Priority)},
		{"despite_busy", scalar(terms.DespiteBusy)}, {"after", text(string(spec.After))}, {"working_dir", text(spec.Dir)},
		{"timeout_millis", scalar(spec.Timeout.Milliseconds())}, {"kill_leftovers", scalar(spec.KillLeftovers)},
		{"command", Command{Argv: spec.Command}.canonical()},
	}
	add := func(set bool, key string, value canonical) {
		if set {
			material = append(material, member{key, value})
		}
	}
	var needs []string
	for _, need := range spec.Needs {
		needs = append(needs, string(need.On), string(need.Job))
	}
	add(terms.Memory > 0, "memory_mib", scalar(int64(terms.Memory)))
	add(terms.Cardless, "cardless", scalar(true))
	add(terms.Model != "", "model", text(terms.Model))
	add(terms.MinMemory > 0, "min_memory_mib", scalar(int64(terms.MinMemory)))
	add(terms.Linked, "linked", scalar(true))
	add(terms.All, "all_gpus", scalar(true))
	add(terms.CPUs > 0, "cpus", scalar(terms.CPUs))
	add(terms.RAM > 0, "ram_mib", scalar(int64(terms.RAM)))
	add(r.Preemptible, "preemptible", scalar(true))
	add(r.Warn != lease.Warning{}, "warn", text(fmt.Sprint(r.Warn.Signal, "@", r.Warn.Before.Milliseconds())))
	add(r.IdleTimeout > 0, "idle_timeout_millis", scalar(r.IdleTimeout.Milliseconds()))
	add(len(needs) > 0, "needs", texts(needs))
	add(spec.Retries > 0, "retries", scalar(spec.Retries))
	// The time is left out, so that "+2h" can be submitted again.
	add(!spec.Begin.IsZero(), "begins_later", scalar(true))
	add(spec.Paused, "paused", scalar(true))
	add(spec.Output != "", "output", text(spec.Output))
	add(spec.StoredScript != "", "stored_script", text(spec.StoredScript))
	if spec.Array != nil {
		add(true, "array", arrayMaterial(spec.Array))
	}
	if spec.Task != nil {
		add(true, "entry", text(spec.Task.Entry))
	}
	return object(material...).digest()
}

func arrayMaterial(a *lease.Array) canonical {
	var ranges []string
	for _, r := range a.Ranges {
		ranges = append(ranges, fmt.Sprintf("%d-%d:%d", r.First, r.Last, r.Step))
	}
	var params []member
	for _, p := range a.Params {
		params = append(params, member{p.Name, texts(p.Values)})
	}
	return object(
		member{"ranges", texts(ranges)}, member{"entries", text(a.EntriesDigest)}, member{"params", object(params...)},
		member{"max_running", scalar(a.MaxRunning)}, member{"max_fails", scalar(a.MaxFails)},
	)
}

// CheckActionable fails unless dibs may start or end an unfinished job. It rebuilds the identity from what was stored.
func CheckActionable(j lease.Job) error {
	if err := CheckStoredVersion(j.Spec.Version); err != nil {
		return err
	}
	if Fingerprint(j) != j.Fingerprint {
		return Errorf(JobStateInvalid, "the record of job %s does not match its fingerprint", j.Hold.ID)
	}
	if j.Spec.Version != Version {
		return Errorf(IncompatibleProtocol, "job %s is of protocol %d, and an unfinished one is never adopted", j.Hold.ID, j.Spec.Version).With("drain it on the previous helper")
	}
	return nil
}

// KeyedJobID is the id of the job that a user submits under a key. Another user's key of the same name is another job.
func KeyedJobID(user, key string) lease.HoldID {
	return lease.HoldID(texts([]string{user, key}).digest()[:12])
}
