package report

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// DescribeJob is a job as who may see it. In a long queue it gives no estimate.
func (r *Reporter) DescribeJob(v *state.View, who peer.Peer, job lease.Job) protocol.Job {
	return r.describeJob(v, who, job, v.Glancer())
}

// describeJob takes the news of an unfinished job from the state.
func (r *Reporter) describeJob(v *state.View, who peer.Peer, job lease.Job, reasons state.Explainer) protocol.Job {
	id := job.Hold.ID
	var verdict *lease.Verdict
	var start time.Time
	var cause string
	request, queued := v.Requests[id]
	h, held := v.Claims[id]
	force, forced := v.Forced[id]
	switch {
	case job.State.Finished():
	case queued && jobs.IsJobs(request, job) && request.Array != nil:
		job.Hold, job.State = lease.Hold{Request: request}, stateOfArray(&request)
		job.Reason, cause, start = explainArray(v, &request, reasons)
	case queued && jobs.IsJobs(request, job):
		job.Hold, job.State = lease.Hold{Request: request}, lease.Queued
		plan, wait := reasons.Locate(&request)
		job.Reason, _ = jobs.Explain(v, plan, wait)
		cause = v.Summarize(plan, wait)
		if wait != nil {
			// The plan knows how many cards "all" are.
			start, job.Hold.Count = plan.Start(*wait), wait.Request.Count
		}
	case held && jobs.IsJobs(h.Request, job):
		judgement := r.engine.Holds.Held(v, h).Judgement
		job.Hold, job.State, job.Reason, verdict = h, lease.Running, judgement.Reason, &judgement.Verdict
		if code := r.engine.Jobs.Lingering(v, h); code != nil {
			job.Reason = fmt.Sprintf("its command has exited with code %d, and has left processes behind, which keep the card; %s", *code, job.Reason)
		}
	case forced && jobs.IsJobs(force.Hold.Request, job):
		job.Hold, job.State, job.Reason, verdict = force.Hold, lease.Running, describe.Ending(force)+"; its processes may still run", new(lease.Undecidable)
	case job.State == lease.Queued:
	case v.Aside(id) != nil && r.engine.Jobs.MayHaveRun(v, id):
		job.State, job.Reason, verdict = lease.Running, v.Aside(id).Error(), new(lease.Undecidable)
	case v.Aside(id) != nil:
		job.State, job.Reason = lease.Queued, v.Aside(id).Error()
	default:
		job.State, job.Reason, verdict = lease.Running, "its box has still to tell the store what became of it", new(lease.Undecidable)
	}
	if job.State == lease.Running && job.Hold.Cancel.Name != "" {
		job.Reason = life.WhyCancelled(job.Hold) + ", and it has not ended yet: " + job.Reason
	}
	if job.State == lease.Running && job.Hold.Evicted() {
		job.Reason = job.Hold.Eviction.Reason + ", and it has not ended yet: " + job.Reason
	}
	h = job.Hold
	report := protocol.Job{
		ID: h.JobName(), State: job.State, ExitCode: job.ExitCode, Reason: job.Reason, Verdict: verdict, From: job.Origin, Cards: lease.IDs(h.Cards), GPUs: h.Needs(),
		Lane: h.Lane, User: h.User.Name, Note: h.Note, Priority: h.Priority, Program: h.Program, After: job.Spec.After,
		Submitted: h.Since.UTC(), Started: protocol.OrNull(h.Granted.UTC()), Ended: protocol.OrNull(job.Ended.UTC()),
		MemoryMiB: protocol.OrNull(h.Memory), Demands: h.Demands, Consent: h.Consent, Cores: h.Cores, Used: describe.Used(job), EstimatedStart: protocol.OrNull(start),
		ProtocolVersion: job.Spec.Version, Fingerprint: job.Fingerprint, Checks: h.Checks,
		Attempt: h.Lineage.Ran + 1, Hold: id, Retries: job.Spec.Retries, Needs: job.Spec.Needs, Paused: h.Paused,
		Begin: protocol.OrNull(cmp.Or(h.Begin, job.Spec.Begin)), Timeout: life.Limit(job), Cause: cause,
	}
	if h.Edits.Count > 0 {
		report.Edits = &h.Edits
	}
	describeSweep(v, &report, job, who.Manages(h.Request, v.Self))
	report.Disturbed, report.CancelledBy = describe.Disturbed(h), protocol.OrNull(h.Canceller)
	if len(h.Strangers) > 0 {
		report.Notices = append(report.Notices, h.Disturbance(h.Strangers[0]))
	}
	if h.BesideWork {
		report.Notices = append(report.Notices, describe.BesideWork(h))
	}
	if len(h.Cards) > 0 {
		report.Box = &h.Cards[0].BoxName
	} else if boxes := h.Queues(); len(boxes) == 1 && (h.Array == nil || !job.Spec.Anywhere && job.Spec.Box == "") {
		report.Box = protocol.OrNull(v.NameOf(boxes[0]))
	}
	if h.Array != nil {
		report.Box = cmp.Or(protocol.OrNull(job.Spec.Box), report.Box)
		// After an update, only its tasks say where they run.
		if next := cmp.Or(v.Index.Tasks(id)...); next != nil && h.Edits.Count > 0 {
			report.Box = nil
			if boxes := next.Queues(); len(boxes) == 1 {
				report.Box = protocol.OrNull(v.NameOf(boxes[0]))
			}
		}
	}
	if who.Manages(h.Request, v.Self) {
		report.Command, report.Dir, report.Key, report.Scripts = job.Spec.Command, job.Spec.Dir, job.Spec.Key, job.Spec.Scripts
		report.Output = jobs.OutputOf(job)
	} else {
		// With the fingerprint, a guess at the command could be checked.
		report.Reason, report.Fingerprint = life.PublicReason(job), ""
	}
	return report
}

// Job describes one.
func (r *Reporter) Job(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	return r.job(ctx, who, q.Job, (*state.View).Explainer)
}

// onlooker owns nothing, and has no keys.
var onlooker peer.Peer

// Attempts describes each of a job's attempts to an onlooker.
func (r *Reporter) Attempts(ctx context.Context, _ peer.Peer, q *protocol.JobQuery) (*protocol.Jobs, error) {
	reply := &protocol.Jobs{}
	return reply, r.box.Observe(ctx, func(v *state.View) error {
		attempts, err := r.engine.Jobs.Attempts(v, onlooker, q.Job)
		for _, job := range attempts {
			reply.Jobs = append(reply.Jobs, r.describeJob(v, onlooker, job, v.Explainer()))
		}
		return err
	})
}

// Glance is Job for a client that asks again and again.
func (r *Reporter) Glance(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	return r.job(ctx, who, q.Job, (*state.View).Glancer)
}

func (r *Reporter) job(ctx context.Context, who peer.Peer, name string, reasons func(*state.View) state.Explainer) (*protocol.JobReply, error) {
	reply := &protocol.JobReply{}
	return reply, r.box.Observe(ctx, func(v *state.View) error {
		job, err := r.engine.Jobs.Find(v, who, name)
		if err == nil {
			reply.Job = r.describeJob(v, who, job, reasons(v))
		}
		return err
	})
}

// AwaitJob is Glance, once the job has finished or after a while.
func (r *Reporter) AwaitJob(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	const longestHold = 10 * time.Second
	reply, err := r.Glance(ctx, who, q)
	if err != nil || reply.Job.State.Finished() {
		return reply, err
	}
	id, patience := reply.Job.Hold, longestHold
	var listed, looked bool
	// An attempt or a task that is still to come has no event to wait for, if it never does.
	if err := r.box.Read(ctx, func(v *state.View) error {
		listed = v.Unfinished(id) || v.Aside(id) != nil || reply.Job.State != lease.Queued
		return nil
	}); err == nil && !listed {
		patience = time.Second / 2
	}
	err = r.box.Await(ctx, patience, func(v *state.View) bool {
		if v.Unfinished(id) || v.Aside(id) != nil {
			listed = true
			return false
		}
		if looked && !listed {
			return false
		}
		looked = true
		record, err := v.Job(id)
		return err != nil || record == nil && listed || record != nil && record.State.Finished()
	})
	if err != nil {
		return nil, err
	}
	return r.Glance(ctx, who, &protocol.JobQuery{Job: string(reply.Job.ID)})
}

// JobWithLogs is Job with the ends of its logs.
func (r *Reporter) JobWithLogs(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	reply, err := r.Job(ctx, who, q)
	if err != nil || reply.Job.Counts != nil {
		return reply, err
	}
	reply.Logs, err = protocol.Tails(reply.Job.ID, func(q protocol.LogQuery) (*protocol.LogChunk, error) { return r.engine.Jobs.ReadLog(ctx, who, &q) })
	return reply, err
}
