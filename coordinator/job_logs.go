package coordinator

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// followPatience is how long an empty reply to a follower is held back.
const followPatience = time.Second

// readLog decides who may read, and then asks the box that has the log.
func (d *daemon) readLog(ctx context.Context, who peer.Peer, q *protocol.LogQuery) (*protocol.LogChunk, error) {
	if q.Stream != protocol.Stdout && q.Stream != protocol.Stderr {
		return nil, protocol.Errorf(protocol.InvalidRequest, "a job's streams are %s and %s", protocol.Stdout, protocol.Stderr)
	}
	var job lease.Job
	var local bool
	find := func() error {
		return d.inTurn(ctx, func() (err error) {
			if job, err = d.locateLogs(who, q.Job); err == nil && !d.mayHandle(who, job) {
				err = protocol.Errorf(protocol.NotAllowed, "job %s belongs to %s, and only they or root may read its logs", job.Hold.ID, job.Hold.User.Name)
			}
			local = job.Hold.Box == d.id
			return err
		})
	}
	// This box's own logs can be read without a quorum.
	err := d.steadily(ctx, find)
	if protocol.HasCode(err, protocol.Unavailable) && find() == nil {
		err = nil
	}
	request := &logRequest{LogQuery: *q, User: job.Hold.User.Name}
	request.Job = string(job.Hold.ID)
	switch id := job.Hold.ID; {
	case err != nil:
		return nil, err
	case len(job.Hold.Cards) == 0:
		if q.Follow && !job.State.Finished() {
			err = d.await(ctx, followPatience, func() bool { _, queued := d.state.Requests[id]; return !queued && d.unfinished(id) })
		}
		return &protocol.LogChunk{Data: []byte{}, Finished: job.State.Finished(), Unstarted: true}, err
	case local:
		return d.serveLog(ctx, "", request)
	}
	ctx, cancel := context.WithTimeout(ctx, followPatience+boxPatience)
	defer cancel()
	chunk := &protocol.LogChunk{}
	if err := d.link.Call(ctx, job.Hold.Box, routeLog, request, chunk); err != nil {
		failure := protocol.AsError(err, protocol.Failed)
		return nil, protocol.Errorf(failure.Code, "cannot read the logs of job %s on %s: %w", job.Hold.ID, job.Hold.Cards[0].BoxName, err).With(failure.Remedies...)
	}
	return chunk, nil
}

// locateLogs returns a job with its hold as it is now.
func (d *daemon) locateLogs(who peer.Peer, name string) (lease.Job, error) {
	job, err := d.findJob(who, name)
	if id := lease.HoldID(name); d.outage != nil && id.Valid() {
		if finished := d.spool.Finished(id); finished != nil {
			return *finished, nil
		} else if h := d.state.Claims[id]; h.Kind == lease.JobKind {
			return lease.Job{Hold: h}, nil
		}
	}
	h, held := d.state.Claims[job.Hold.ID]
	if !held {
		h = d.state.Forced[job.Hold.ID].Hold
	}
	if isJobs(h.Request, job) {
		job.Hold = h
	}
	return job, err
}

// logRequest asks the box that has a log. User is the job's, and is empty from a box that does not say.
type logRequest struct {
	protocol.LogQuery
	User string `json:"user,omitempty"`
}

// serveLog reads a log of this box. Another box that asks has checked its user already.
func (d *daemon) serveLog(ctx context.Context, _ lease.BoxID, q *logRequest) (*protocol.LogChunk, error) {
	id := lease.HoldID(q.Job)
	if !id.Valid() || q.Stream != protocol.Stdout && q.Stream != protocol.Stderr {
		return nil, protocol.Errorf(protocol.InvalidRequest, "that names no log")
	}
	if !d.ready.Load() {
		return nil, protocol.Errorf(protocol.Unavailable, "its coordinator is starting")
	}
	for deadline := time.Now().Add(followPatience); ; time.Sleep(25 * time.Millisecond) {
		chunk, err := d.spool.ReadLog(id, q.Stream, q.Offset, d.logLimit())
		// A store that was restored may still have the record of an earlier job with this id.
		if user := d.spool.UserOf(id); errors.Is(err, fs.ErrNotExist) || user != "" && q.User != "" && user != q.User {
			return nil, protocol.Errorf(protocol.NotFound, "the logs of job %s are gone; they are kept for %s (jobs.keep_logs)", id, lease.Span(d.config.Jobs.KeepLogs))
		} else if err != nil {
			return nil, protocol.Errorf(protocol.Failed, "cannot read the log: %w", err)
		}
		if !q.Follow || len(chunk.Data) > 0 || chunk.Finished || ctx.Err() != nil || time.Now().After(deadline) {
			return chunk, nil
		}
	}
}

func (d *daemon) jobStatusLogs(ctx context.Context, who peer.Peer, q *protocol.JobQuery) (*protocol.JobReply, error) {
	reply, err := d.jobStatus(ctx, who, q)
	if err != nil {
		return nil, err
	}
	reply.Logs, err = protocol.Tails(reply.Job.ID, func(q protocol.LogQuery) (*protocol.LogChunk, error) { return d.readLog(ctx, who, &q) })
	return reply, err
}
