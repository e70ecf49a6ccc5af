package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// jobsPage counts its query's Skip and Limit down.
type jobsPage struct {
	protocol.JobsQuery
	who  peer.Peer
	here lease.BoxID
	more bool
}

// selects goes by what a request says. A task is listed only with its array's others.
func (p *jobsPage) selects(as lease.JobState, r *lease.Request, cards ...lease.Card) bool {
	if len(p.Words) > 0 && !p.Words.Find(p.subjectOf(as, r, cards)) {
		return false
	}
	owned := (p.User == "" || r.User.Name == p.User) && (!p.Mine || r.BelongsTo(p.who.User, p.here))
	inTime := p.Until.IsZero() || !r.Since.After(p.Until)
	return r.Kind == lease.JobKind && r.Lineage.Array == "" && owned && inTime && (len(p.States) == 0 || slices.Contains(p.States, as)) && (p.Lane == "" || r.Lane == p.Lane)
}

// readsRecords reports whether a request does not say enough.
func (p *jobsPage) readsRecords() bool { return p.Text != "" || p.Array != "" && !p.Since.IsZero() }

// matches goes by the rest of a job's record.
func (p *jobsPage) matches(job lease.Job) bool {
	if job.State.Finished() && job.Ended.Before(p.Since) {
		return false
	}
	if p.Text == "" {
		return true
	}
	h := job.Hold
	texts := []string{h.Lane, h.Note, h.Program}
	if p.who.Manages(h.Request, p.here) {
		texts = append(texts, job.Spec.Key, strings.Join(job.Spec.Command, " "), cmp.Or(job.Spec.Task, &lease.Task{}).Entry)
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), p.Text) })
}

// takes is selects, and then counts.
func (p *jobsPage) takes(as lease.JobState, r *lease.Request, cards ...lease.Card) bool {
	return p.selects(as, r, cards...) && p.counts()
}

// counts counts a job against the page, and reports whether it is on it.
func (p *jobsPage) counts() bool {
	switch {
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
	for _, array := range v.Index.Arrays() {
		if stateOfArray(array) == lease.Running {
			running = append(running, lease.Hold{Request: *array, Granted: array.Array.Began})
		}
	}
	slices.SortFunc(running, byGrant)
	for i := range running {
		if page.takes(lease.Running, &running[i].Request, running[i].Cards...) {
			ids = append(ids, running[i].ID)
		}
	}
	for _, id := range r.engine.Jobs.SetAside(v) {
		if record, _ := r.engine.Jobs.Record(v, id); record != nil && page.takes(lease.Queued, &record.Hold.Request) {
			ids = append(ids, id)
		}
	}
	queued := page.frontOf(v, v.Self)
	for _, box := range v.Others() {
		queued = append(queued, page.frontOf(v, box.ID)...)
	}
	fair := r.engine.Fair(v)
	slices.SortFunc(queued, func(a, b placed) int {
		if fair && a.position != b.position {
			return cmp.Compare(a.position, b.position)
		}
		return a.Compare(b.Request)
	})
	for _, request := range queued {
		if page.takes(lease.Queued, request.Request) {
			ids = append(ids, request.ID)
		}
	}
	return ids
}

type placed struct {
	*lease.Request
	position int
}

// frontOf lists the jobs that are shown under a box and could be on the page, and one more.
func (p *jobsPage) frontOf(v *state.View, box lease.BoxID) (front []placed) {
	wanted := min(p.Skip+p.Limit+1, v.Queued(box))
	collect := func(line queue.Line) (enough bool) {
		front = nil
		for i := 0; i < len(line) && len(front) < wanted; i++ {
			begun := line[i].Array != nil && stateOfArray(line[i]) == lease.Running
			if !begun && p.selects(lease.Queued, line[i]) && v.ShownUnder(line[i]) == box {
				front = append(front, placed{line[i], i})
			}
		}
		return len(front) == wanted
	}
	collect(v.Queue(box))
	if len(front) == 0 || !v.PolicyAt(box).Fair() {
		return front
	}
	wanted = len(front)
	plan := v.PlanUntil(box, state.Question{Depth: wanted}, func(plan *queue.Plan) bool { return collect(plan.Served()) })
	collect(plan.Served())
	return front
}
