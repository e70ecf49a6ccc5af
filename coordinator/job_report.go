package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// findJob takes an id, one of the caller's keys, or the start of an id, in that order.
func (d *daemon) findJob(who peer.Peer, name string) (lease.Job, error) {
	const shortestPrefix = 4
	prefix := strings.ToLower(strings.TrimSpace(name))
	if id := lease.HoldID(prefix); id.Valid() {
		if record, err := d.stored(id); err != nil || record != nil {
			return *cmp.Or(record, &lease.Job{}), err
		}
	}
	// Another user may have chosen the id that the key stands for.
	if record, err := d.stored(protocol.KeyedJobID(who.User.Name, name)); err != nil || record != nil && record.Hold.User.Name == who.User.Name {
		return *cmp.Or(record, &lease.Job{}), err
	}
	if record, err := d.keyedByNumber(who, name); err != nil || record != nil {
		return *cmp.Or(record, &lease.Job{}), err
	}
	if len(prefix) >= shortestPrefix && len(prefix) <= protocol.LongestKey {
		switch ids, err := d.store.JobIDs(d.life, prefix); {
		case err != nil:
			return lease.Job{}, d.checked(err)
		case len(ids) > 1:
			return lease.Job{}, protocol.Errorf(protocol.InvalidRequest, "%q could be any of %s: give more digits", prefix, ids)
		case len(ids) == 1 && string(ids[0]) != prefix:
			return d.findJob(who, string(ids[0]))
		}
	}
	if err := d.unheard(); err != nil {
		return lease.Job{}, err
	}
	if d.live(lease.HoldID(prefix)) {
		return lease.Job{}, protocol.Errorf(protocol.JobNotFound, "%s is a run or a reservation, and not a job", prefix).With("to see it:  dibs status", "if you made it, to end it:  dibs release "+prefix)
	}
	return lease.Job{}, protocol.Errorf(protocol.JobNotFound, "there is no job %.100q", name).
		With(cmp.Or(d.strandedNotice(), fmt.Sprintf("give at least %d digits of its id, or your --id for it; to see them:  dibs jobs", shortestPrefix)))
}

// keyedByNumber finds the job that a user gave a key while the box knew them only by their number.
func (d *daemon) keyedByNumber(who peer.Peer, key string) (*lease.Job, error) {
	number := string(who.User.ID)
	if key == "" || who.User.Name == number || strings.Trim(number, "0123456789") != "" || number == "0" {
		return nil, nil
	}
	record, err := d.stored(protocol.KeyedJobID(number, key))
	if record == nil || record.Hold.User.Name != number || record.Origin != d.name {
		return nil, err
	}
	return record, nil
}

func (d *daemon) mayHandle(who peer.Peer, job lease.Job) bool {
	return who.Admin || job.Hold.BelongsTo(who.User, d.id)
}

// isJobs reports whether a request or a hold under a job's id is that job's. Anybody may choose any id for a run or a reservation.
func isJobs(r lease.Request, job lease.Job) bool {
	return r.Kind == lease.JobKind && r.User.Name == job.Hold.User.Name && !job.State.Finished()
}

// explainer says why jobs wait. It plans for another box only once, and only if it is asked about one of that box's.
type explainer struct {
	*daemon
	plans map[lease.BoxID]*lease.Plan
}

func (d *daemon) newExplainer() explainer {
	return explainer{d, map[lease.BoxID]*lease.Plan{d.id: &d.plan}}
}

// locate returns a nil wait for a request that no pass has seen yet.
func (e explainer) locate(r *lease.Request) (*lease.Plan, *lease.Wait) {
	box := e.shownUnder(r)
	if e.plans[box] == nil {
		e.plans[box] = new(e.planOf(store.Box{ID: box, Name: e.nameOf(box), Cards: e.state.Boxes[box].Cards}, 0))
	}
	return e.plans[box], e.plans[box].Find(r.ID)
}

func (e explainer) explain(r *lease.Request) (reason string, cause lease.Cause) {
	plan, wait := e.locate(r)
	if wait == nil {
		return "it has just been queued", lease.Due
	}
	if reason = e.daemon.explain(plan, wait).Reason; len(r.Among) > 1 && wait.Cause == lease.Taken {
		reason += fmt.Sprintf("; it takes the first cards that come free on %d boxes", len(r.Among))
	}
	return reason, wait.Cause
}

// describeJob takes the news of an unfinished job from the state.
func (d *daemon) describeJob(who peer.Peer, job lease.Job, reasons explainer) protocol.Job {
	id := job.Hold.ID
	var verdict *lease.Verdict
	var start time.Time
	r, queued := d.state.Requests[id]
	h, held := d.state.Claims[id]
	force, forced := d.state.Forced[id]
	switch {
	case job.State.Finished():
	case queued && isJobs(r, job):
		job.Hold, job.State = lease.Hold{Request: r}, lease.Queued
		job.Reason, _ = reasons.explain(&r)
		if plan, wait := reasons.locate(&r); wait != nil {
			start = plan.Start(*wait)
		}
	case held && isJobs(h.Request, job):
		judgement := d.held(h).Judgement
		job.Hold, job.State, job.Reason, verdict = h, lease.Running, judgement.Reason, &judgement.Verdict
		if result, _ := d.spool.Result(id); h.Box == d.id && result.ExitCode != nil && result.Ended.IsZero() {
			job.Reason = fmt.Sprintf("its command has exited with code %d, and has left processes behind, which keep the card; %s", *result.ExitCode, job.Reason)
		}
	case forced && isJobs(force.Hold.Request, job):
		job.Hold, job.State, job.Reason, verdict = force.Hold, lease.Running, endingNews(force)+"; its processes may still run", new(lease.Undecidable)
	default:
		job.State, job.Reason, verdict = lease.Running, "its box has still to tell the store what became of it", new(lease.Undecidable)
	}
	if job.State == lease.Running && job.Hold.Cancel.Name != "" {
		job.Reason = cancelledBy(job.Hold.Cancel.Name) + ", and it has not ended yet: " + job.Reason
	}
	h = job.Hold
	report := protocol.Job{
		ID: id, State: job.State, ExitCode: job.ExitCode, Reason: job.Reason, Verdict: verdict, From: job.Origin, Cards: lease.IDs(h.Cards), GPUs: h.Needs(),
		Lane: h.Lane, User: h.User.Name, Note: h.Note, Priority: h.Priority, Program: h.Program, After: job.Spec.After,
		Submitted: h.Since.UTC(), Started: protocol.OrNull(h.Granted.UTC()), Ended: protocol.OrNull(job.Ended.UTC()),
		MemoryMiB: protocol.OrNull(h.Memory), EstimatedStart: protocol.OrNull(start),
		ProtocolVersion: job.Spec.Version, Fingerprint: job.Fingerprint, Checks: h.Checks,
	}
	if h.BesideWork {
		report.Notices = append(report.Notices, besideWork(h))
	}
	if len(h.Cards) > 0 {
		report.Box = &h.Cards[0].BoxName
	} else if boxes := h.Queues(); len(boxes) == 1 {
		report.Box = protocol.OrNull(d.nameOf(boxes[0]))
	}
	if d.mayHandle(who, job) {
		report.Command, report.Dir, report.Key, report.Scripts = job.Spec.Command, job.Spec.Dir, job.Spec.Key, job.Spec.Scripts
	} else {
		// With the fingerprint, a guess at the command could be checked.
		report.Reason, report.Fingerprint = publicReason(job), ""
	}
	return report
}

// publicReason leaves out why a job could not be started, which names its command or its folder. It goes by the text, which is all that a stored job has.
func publicReason(job lease.Job) string {
	if job.State == lease.Failed && (strings.HasPrefix(job.Reason, "cannot ") || strings.Contains(job.Reason, " has no folder ")) {
		return "it could not be started; only its owner and administrators see why"
	}
	return job.Reason
}

func (d *daemon) jobStatus(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	reply := &protocol.JobReply{}
	return reply, d.inTurn(ctx, func() error {
		d.settle()
		job, err := d.findJob(who, q.Job)
		if err == nil {
			reply.Job = d.describeJob(who, job, d.newExplainer())
		}
		return err
	})
}

func (d *daemon) awaitJob(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	const longestHold = 10 * time.Second
	reply, err := d.jobStatus(ctx, who, q)
	if err != nil || reply.Job.State.Finished() {
		return reply, err
	}
	err = d.await(ctx, longestHold, func() bool {
		if d.unfinished(reply.Job.ID) {
			return false
		}
		record, err := d.stored(reply.Job.ID)
		return err != nil || record == nil || record.State.Finished()
	})
	if err != nil {
		return nil, err
	}
	return d.jobStatus(ctx, who, &protocol.JobQuery{Job: string(reply.Job.ID)})
}

func (d *daemon) listJobs(ctx context.Context, who peer.Peer, q *protocol.JobsQuery) (*protocol.Jobs, error) {
	if err := q.Validate(); err != nil {
		return nil, err
	}
	page := jobsPage{JobsQuery: *q}
	page.Limit, page.Lane, page.User = cmp.Or(q.Limit, 1000), strings.TrimSpace(q.Lane), strings.TrimSpace(q.User)
	reply := &protocol.Jobs{Jobs: []protocol.Job{}}
	var s *store.Store
	var live []lease.HoldID
	err := d.inTurn(ctx, func() error {
		if d.settle(); d.outage != nil {
			return d.outage.err
		}
		s, live, reply.Notice = d.store, d.unfinishedJobs(&page), d.strandedNotice()
		return nil
	})
	if err != nil {
		return nil, err
	}
	// The records are read outside the turn, and after the state, so a job that finishes meanwhile is not missed.
	byID, err := s.Jobs(ctx, live)
	var records []lease.Job
	for _, id := range live {
		if record, found := byID[id]; found {
			records = append(records, record)
		}
	}
	if err == nil && !page.more && (len(q.States) == 0 || slices.ContainsFunc(q.States, lease.JobState.Finished)) {
		for job, failure := range s.FinishedJobs(ctx, page.Skip+page.Limit+1) {
			if _, listed := byID[job.Hold.ID]; failure == nil && !listed && page.takes(job.State, &job.Hold.Request) {
				records = append(records, job)
			} else if err = failure; err != nil || page.more {
				break
			}
		}
	}
	if err != nil {
		return nil, err
	}
	reply.More, reply.Unskipped = page.more, page.Skip
	return reply, d.inTurn(ctx, func() error {
		reasons := d.newExplainer()
		for _, job := range records {
			if !job.State.Finished() && !d.unfinished(job.Hold.ID) {
				since, _ := d.stored(job.Hold.ID)
				job = *cmp.Or(since, &job)
			}
			reply.Jobs = append(reply.Jobs, d.describeJob(who, job, reasons))
		}
		return nil
	})
}

// jobsPage counts its query's Skip and Limit down.
type jobsPage struct {
	protocol.JobsQuery
	more bool
}

func (p *jobsPage) takes(state lease.JobState, r *lease.Request) bool {
	switch {
	case r.Kind != lease.JobKind, len(p.States) > 0 && !slices.Contains(p.States, state), p.Lane != "" && r.Lane != p.Lane, p.User != "" && r.User.Name != p.User:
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
func (d *daemon) unfinishedJobs(page *jobsPage) (ids []lease.HoldID) {
	running := slices.Collect(maps.Values(d.state.Claims))
	for _, force := range d.state.Forced {
		running = append(running, force.Hold)
	}
	slices.SortFunc(running, func(a, b lease.Hold) int { return cmp.Or(a.Granted.Compare(b.Granted), cmp.Compare(a.ID, b.ID)) })
	for i := range running {
		if page.takes(lease.Running, &running[i].Request) {
			ids = append(ids, running[i].ID)
		}
	}
	queued := slices.Clone(d.state.Queue(d.id))
	for _, box := range d.others() {
		queued = append(queued, d.state.Queue(box.ID)...)
	}
	slices.SortFunc(queued, (*lease.Request).Compare)
	if queued = slices.Compact(queued); d.turns.ledger != nil {
		reasons, places := d.newExplainer(), map[*lease.Request]int{}
		for _, r := range queued {
			if _, wait := reasons.locate(r); wait != nil {
				places[r] = wait.Position
			}
		}
		slices.SortStableFunc(queued, func(a, b *lease.Request) int { return cmp.Compare(places[a], places[b]) })
	}
	for _, r := range queued {
		if page.takes(lease.Queued, r) {
			ids = append(ids, r.ID)
		}
	}
	return ids
}
