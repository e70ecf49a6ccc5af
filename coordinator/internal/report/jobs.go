package report

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Jobs lists a page of them.
func (r *Reporter) Jobs(ctx context.Context, who peer.Peer, q *protocol.JobsQuery) (*protocol.Jobs, error) {
	if err := q.Validate(); err != nil {
		return nil, err
	}
	page := jobsPage{JobsQuery: *q}
	page.Limit, page.Lane, page.User = cmp.Or(q.Limit, 1000), strings.TrimSpace(q.Lane), strings.TrimSpace(q.User)
	reply := &protocol.Jobs{Jobs: []protocol.Job{}}
	var s *store.Store
	var live []lease.HoldID
	err := r.box.Observe(ctx, func(v *state.View) error {
		s, live, reply.Notice = v.Store(), r.unfinishedJobs(v, &page), r.engine.Jobs.Stranded(v)
		return v.Lost()
	})
	if err != nil {
		return nil, err
	}
	records, err := page.read(ctx, s, live)
	if err != nil {
		return nil, err
	}
	reply.More, reply.Unskipped = page.more, page.Skip
	return reply, r.box.Read(ctx, func(v *state.View) error {
		reasons := r.engine.Jobs.Explainer(v)
		for _, job := range records {
			if !job.State.Finished() && !v.Unfinished(job.Hold.ID) {
				since, _ := v.Job(job.Hold.ID) // without it, the job shows as one whose end is not known yet
				job = *cmp.Or(since, &job)
			}
			reply.Jobs = append(reply.Jobs, r.describeJob(v, who, job, reasons))
		}
		return nil
	})
}

// jobsPage counts its query's Skip and Limit down.
type jobsPage struct {
	protocol.JobsQuery
	more bool
}

// read returns the records of the live jobs, and fills the page with finished ones.
// It runs without the lock, and after the state was read, so a job that finishes meanwhile is not missed.
func (p *jobsPage) read(ctx context.Context, s *store.Store, live []lease.HoldID) (records []lease.Job, err error) {
	byID, err := s.Jobs(ctx, live)
	for _, id := range live {
		if record, found := byID[id]; found {
			records = append(records, record)
		}
	}
	if err != nil || p.more || len(p.States) > 0 && !slices.ContainsFunc(p.States, lease.JobState.Finished) {
		return records, err
	}
	for job, err := range s.FinishedJobs(ctx, p.Skip+p.Limit+1) {
		if err != nil {
			return nil, err
		}
		if _, listed := byID[job.Hold.ID]; listed {
			continue
		}
		if taken := p.takes(job.State, &job.Hold.Request); taken {
			records = append(records, job)
		} else if p.more {
			break
		}
	}
	return records, nil
}

// takes counts a job against the page, and reports whether it is on it.
func (p *jobsPage) takes(as lease.JobState, r *lease.Request) bool {
	switch {
	case r.Kind != lease.JobKind, len(p.States) > 0 && !slices.Contains(p.States, as), p.Lane != "" && r.Lane != p.Lane, p.User != "" && r.User.Name != p.User:
	case p.Skip > 0:
		p.Skip--
	case p.Limit == 0:
		p.more = true
	default:
		p.Limit--
		return true
	}
	return false
}

// unfinishedJobs lists those that are on a page: the running ones by their start, and then the queued ones in their order.
func (r *Reporter) unfinishedJobs(v *state.View, page *jobsPage) (ids []lease.HoldID) {
	running := slices.Collect(maps.Values(v.Claims))
	for _, force := range v.Forced {
		running = append(running, force.Hold)
	}
	slices.SortFunc(running, byGrant)
	for i := range running {
		if page.takes(lease.Running, &running[i].Request) {
			ids = append(ids, running[i].ID)
		}
	}
	queued := slices.Clone(v.Queue(v.Self))
	for _, box := range v.Others() {
		queued = append(queued, v.Queue(box.ID)...)
	}
	slices.SortFunc(queued, (*lease.Request).Compare)
	queued = slices.Compact(queued)
	if r.engine.Fair(v) {
		reasons, places := r.engine.Jobs.Explainer(v), map[*lease.Request]int{}
		for _, request := range queued {
			if _, wait := reasons.Locate(request); wait != nil {
				places[request] = wait.Position
			}
		}
		slices.SortStableFunc(queued, func(a, b *lease.Request) int { return cmp.Compare(places[a], places[b]) })
	}
	for _, request := range queued {
		if page.takes(lease.Queued, request) {
			ids = append(ids, request.ID)
		}
	}
	return ids
}
