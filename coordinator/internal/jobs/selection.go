package jobs

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// jobsPerTurn is how many jobs of a selection are dealt with before others have the lock.
const jobsPerTurn = 128

// selected returns the latest attempts at the jobs that are named, or else at the unfinished ones that the filter covers, each once.
// It fails if a name is unknown, or is of a job that the caller may not act on. verb says what they would do.
func (m *Manager) selected(ctx context.Context, who peer.Peer, s *protocol.Selection, verb string) (jobs []lease.Job, err error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	if user := strings.TrimSpace(s.User); user != "" && user != who.User.Name && !who.Admin {
		return nil, protocol.Errorf(protocol.NotAllowed, "only root and the coordinator's user may %s another user's jobs", verb).With("leave out --user")
	}
	if err := checkFilter(who, s, verb); err != nil {
		return nil, err
	}
	if len(s.Jobs) == 0 {
		err = m.box.Read(ctx, func(v *state.View) error {
			jobs = covered(v, who, s)
			return cmp.Or(v.Lost(), checkLanes(who, v.Self, jobs, verb))
		})
		return jobs, err
	}
	seen := map[lease.HoldID]bool{}
	for names := range slices.Chunk(s.Jobs, jobsPerTurn) {
		err := m.box.Read(ctx, func(v *state.View) error {
			for _, name := range names {
				job, err := m.Find(v, who, name)
				if err := cmp.Or(err, checkActs(v, who, job, verb)); err != nil {
					return err
				}
				if !seen[job.Hold.ID] {
					jobs, seen[job.Hold.ID] = append(jobs, job), true
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return jobs, nil
}

func checkActs(v *state.View, who peer.Peer, job lease.Job, verb string) error {
	if !who.Manages(job.Hold.Request, v.Self) {
		return protocol.Errorf(protocol.NotAllowed, "job %s belongs to %s, and only they or root may %s it", job.Hold.JobName(), job.Hold.User.Name, verb)
	}
	if err := protocol.CheckActionable(job); !job.State.Finished() && protocol.HasCode(err, protocol.IncompatibleProtocol) {
		return err
	}
	return who.CheckLane(job.Hold.Request, v.Self, verb)
}

// covers reports whether a filter takes a job in one of these states. It never takes a task, whose array stands for it.
func covers(here lease.BoxID, who peer.Peer, s *protocol.Selection, r *lease.Request, states ...lease.JobState) bool {
	user, lane := strings.TrimSpace(s.User), strings.TrimSpace(s.Lane)
	owned := r.User.Name == user || user == "" && r.BelongsTo(who.User, here)
	// A filter that names a lane covers it, so that the guard refuses that and does not pass over it in silence.
	if who.Caller.Guard && lane == "" {
		owned = who.Owns(*r, here)
	}
	inState := len(s.States) == 0 || slices.ContainsFunc(states, func(as lease.JobState) bool { return slices.Contains(s.States, as) })
	return r.Kind == lease.JobKind && r.Lineage.Array == "" && owned && inState && (lane == "" || r.Lane == lane)
}

// covered has only the hold of each job. An array that has begun is both queued and running.
func covered(v *state.View, who peer.Peer, s *protocol.Selection) (jobs []lease.Job) {
	add := func(h lease.Hold, states ...lease.JobState) {
		if covers(v.Self, who, s, &h.Request, states...) {
			jobs = append(jobs, lease.Job{Hold: h})
		}
	}
	for _, r := range state.InOrder(v.Requests) {
		if r.Array != nil && !r.Array.Began.IsZero() {
			add(lease.Hold{Request: r}, lease.Queued, lease.Running)
		} else {
			add(lease.Hold{Request: r}, lease.Queued)
		}
	}
	for _, h := range state.InOrder(v.Claims) {
		add(h, lease.Running)
	}
	for _, force := range state.InOrder(v.Forced) {
		add(force.Hold, lease.Running)
	}
	return jobs
}

// lastFirst orders jobs so that taking one out of the queue lets none of the later ones start:
// those that wait for others, the latest first; then arrays; then the queue from its back; and then those that run.
func lastFirst(v *state.View, jobs []lease.Job) {
	rank := func(j *lease.Job) int {
		switch r := v.Index.Request(j.Hold.ID); {
		case r == nil:
			return 3
		case r.After != "":
			return 0
		case r.Array != nil:
			return 1
		default:
			return 2
		}
	}
	slices.SortFunc(jobs, func(a, b lease.Job) int {
		if rank(&a) == 0 && rank(&b) == 0 {
			return cmp.Compare(b.Hold.Order, a.Hold.Order)
		}
		return cmp.Or(cmp.Compare(rank(&a), rank(&b)), b.Hold.Compare(&a.Hold.Request))
	})
}

// refuse notes a failure that concerns one job.
func refuse(acted *protocol.Acted, job lease.Job, cause error) {
	failure := protocol.AsError(cause, protocol.Failed)
	acted.Refusals = append(acted.Refusals, protocol.Errorf(failure.Code, "job %s: %w", job.Hold.JobName(), cause).With(failure.Remedies...))
}
