package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Find returns the latest attempt at a job. One that has no record yet has the state Queued, which no record has.
func (m *Manager) Find(v *state.View, who peer.Peer, name string) (lease.Job, error) {
	attempts, err := m.Attempts(v, who, name)
	if err != nil {
		return lease.Job{}, err
	}
	return attempts[len(attempts)-1], nil
}

// Attempts lists those from the one that is named on. A task is named by its array, a dot and its number.
func (m *Manager) Attempts(v *state.View, who peer.Peer, name string) ([]lease.Job, error) {
	first, err := m.findFirst(v, who, name)
	if err == nil {
		return m.following(v, first)
	}
	arrayName, number, isTask := cutTask(name)
	if !isTask || !protocol.HasCode(err, protocol.JobNotFound) {
		return nil, err
	}
	array, unfound := m.Find(v, who, arrayName)
	if unfound != nil || array.Spec.Array == nil {
		return nil, err
	}
	return m.attemptsAtTask(v, array, number)
}

// findFirst takes an id, one of the caller's keys, or the start of an id, in that order.
func (m *Manager) findFirst(v *state.View, who peer.Peer, name string) (lease.Job, error) {
	const shortestPrefix = 4
	prefix := strings.ToLower(strings.TrimSpace(name))
	if id := lease.HoldID(prefix); id.Valid() {
		if record, err := m.Record(v, id); err != nil || record != nil {
			return *cmp.Or(record, &lease.Job{}), err
		}
	}
	// Another user may have chosen the id that the key stands for.
	for _, id := range keyedIDs(who, name) {
		if record, err := m.Record(v, id); err != nil || record != nil && record.Hold.User.Name == who.User.Name {
			return *cmp.Or(record, &lease.Job{}), err
		}
	}
	if record, err := keyedByNumber(v, who, name); err != nil || record != nil {
		return *cmp.Or(record, &lease.Job{}), err
	}
	if len(prefix) >= shortestPrefix && len(prefix) <= protocol.LongestKey {
		ids, err := v.Store().JobIDs(m.box.Life, prefix)
		for _, id := range m.SetAside(v) {
			if strings.HasPrefix(string(id), prefix) && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		switch {
		case err != nil:
			return lease.Job{}, v.Checked(err)
		case len(ids) > 1:
			return lease.Job{}, protocol.Errorf(protocol.InvalidRequest, "%q could be any of %s: give more digits", prefix, ids)
		case len(ids) == 1 && string(ids[0]) != prefix:
			return m.findFirst(v, who, string(ids[0]))
		}
	}
	// The history may have dropped its first attempt.
	for _, id := range append([]lease.HoldID{lease.HoldID(prefix)}, keyedIDs(who, name)...) {
		if record, err := m.laterAttempt(v, id); err != nil || record != nil {
			return *cmp.Or(record, &lease.Job{}), err
		}
	}
	if err := v.Unheard(); err != nil {
		return lease.Job{}, err
	}
	if v.Live(lease.HoldID(prefix)) {
		r, queued := v.Requests[lease.HoldID(prefix)]
		if !queued {
			r = v.Claims[lease.HoldID(prefix)].Request
		}
		refusal := protocol.Errorf(protocol.JobNotFound, "%s is a %s, and not a job", prefix, r.Kind).With("to see it:  dibs status")
		if r.Kind == lease.Reservation && who.Owns(r, v.Self) {
			refusal = refusal.With("if you made it, to end it:  dibs release " + prefix)
		}
		return lease.Job{}, refusal
	}
	if err := v.NotBegun(prefix, protocol.JobNotFound); err != nil && len(prefix) >= shortestPrefix {
		return lease.Job{}, err
	}
	return lease.Job{}, protocol.Errorf(protocol.JobNotFound, "there is no job %.100q", name).
		With(cmp.Or(m.Stranded(v), fmt.Sprintf("give at least %d digits of its id, or your --id for it; to see them:  dibs jobs", shortestPrefix)))
}

// keyedByNumber finds the job that a user gave a key while the box knew them only by their number.
func keyedByNumber(v *state.View, who peer.Peer, key string) (*lease.Job, error) {
	number := string(who.User.ID)
	if key == "" || who.User.Name == number || strings.Trim(number, "0123456789") != "" || number == "0" {
		return nil, nil
	}
	record, err := v.Job(protocol.KeyedJobID(number, key))
	if record == nil || record.Hold.User.Name != number || record.Origin != v.Name {
		return nil, err
	}
	return record, nil
}

// IsJobs reports whether a request or a hold under a job's id is that job's. Anybody may choose any id for a run or a reservation.
func IsJobs(r lease.Request, job lease.Job) bool {
	return r.Kind == lease.JobKind && r.User.Name == job.Hold.User.Name && !job.State.Finished()
}

// Lingering returns the exit code of a job of this box whose command has exited, and left processes behind. Otherwise it is nil.
func (m *Manager) Lingering(v *state.View, h lease.Hold) *int {
	result, _ := m.spool.Result(h.ID) // one that cannot be read has no code
	if h.Box != v.Self || !result.Ended.IsZero() {
		return nil
	}
	return result.ExitCode
}

// Explain words why a job waits. wait is nil for one that no pass has seen yet.
func Explain(v *state.View, plan *queue.Plan, wait *lease.Wait) (reason string, cause lease.Cause) {
	if wait == nil {
		return "it has just been queued", lease.Due
	}
	reason = v.Explain(plan, wait).Reason
	if boxes := len(wait.Request.Among); boxes > 1 && wait.Cause == lease.Taken {
		reason += fmt.Sprintf("; it takes the first cards that come free on %d boxes", boxes)
	}
	return reason, wait.Cause
}
