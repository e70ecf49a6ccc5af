package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// followPatience is how long an empty reply to a follower is held back.
const followPatience = time.Second

// ReadLog decides who may read, and then asks the box that has the log.
func (m *Manager) ReadLog(ctx context.Context, who peer.Peer, q *protocol.LogQuery) (*protocol.LogChunk, error) {
	if q.Stream != protocol.Stdout && q.Stream != protocol.Stderr {
		return nil, protocol.Errorf(protocol.InvalidRequest, "a job's streams are %s and %s", protocol.Stdout, protocol.Stderr)
	}
	var job lease.Job
	var local bool
	var where string
	find := func() error {
		return m.box.Read(ctx, func(v *state.View) (err error) {
			job, err = m.locateLogs(v, who, q)
			if err == nil && !who.Manages(job.Hold.Request, v.Self) {
				err = protocol.Errorf(protocol.NotAllowed, "job %s belongs to %s, and only they or root may read its logs", job.Hold.ID, job.Hold.User.Name)
			}
			local, where = job.Hold.Box == v.Self, v.NameOf(job.Hold.Box)
			if len(job.Hold.Cards) > 0 {
				where = job.Hold.Cards[0].BoxName
			}
			return err
		})
	}
	// This box's own logs can be read without a quorum.
	err := m.box.Steadily(ctx, find)
	if protocol.HasCode(err, protocol.Unavailable) && find() == nil {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	chunk, err := m.readAttempt(ctx, job, *q, local)
	if err != nil && !local {
		failure := protocol.AsError(err, protocol.Failed)
		return nil, protocol.Errorf(failure.Code, "cannot read the logs of job %s on %s: %w", job.Hold.JobName(), where, err).With(failure.Remedies...)
	}
	if err != nil {
		return nil, err
	}
	chunk.Attempt = job.Hold.Lineage.Ran + 1
	return chunk, nil
}

func (m *Manager) readAttempt(ctx context.Context, job lease.Job, q protocol.LogQuery, local bool) (chunk *protocol.LogChunk, err error) {
	request := &LogRequest{LogQuery: q, User: job.Hold.User.Name}
	request.Job = string(job.Hold.ID)
	switch id := job.Hold.ID; {
	case !job.Ran():
		if q.Follow && !job.State.Finished() {
			err = m.box.Await(ctx, followPatience, func(v *state.View) bool {
				_, queued := v.Requests[id]
				return !queued && v.Unfinished(id)
			})
		}
		return &protocol.LogChunk{Data: []byte{}, Finished: job.State.Finished(), Unstarted: true}, err
	case local:
		return m.ServeLog(ctx, "", request)
	}
	ctx, cancel := context.WithTimeout(ctx, followPatience+BoxPatience)
	defer cancel()
	chunk = &protocol.LogChunk{}
	return chunk, m.box.Link().Call(ctx, job.Hold.Box, RouteLog, request, chunk)
}

// locateLogs returns the attempt that is meant, with its hold as it is now.
func (m *Manager) locateLogs(v *state.View, who peer.Peer, q *protocol.LogQuery) (lease.Job, error) {
	attempts, err := m.Attempts(v, who, q.Job)
	if id := lease.HoldID(q.Job); v.Outage != nil && id.Valid() {
		if finished := m.spool.Finished(id); finished != nil {
			return *finished, nil
		} else if h := v.Claims[id]; h.Kind == lease.JobKind {
			return lease.Job{Hold: h}, nil
		}
	}
	if err != nil {
		return lease.Job{}, err
	}
	latest := last(attempts)
	h, held := v.Claims[latest.Hold.ID]
	if !held {
		h = v.Forced[latest.Hold.ID].Hold
	}
	if IsJobs(h.Request, *latest) {
		latest.Hold = h
	}
	name := latest.Hold.JobName()
	if array := latest.Spec.Array; array != nil {
		return *latest, protocol.Errorf(protocol.InvalidRequest, "%s is an array, and each of its tasks has its own logs", name).
			With(fmt.Sprintf("for the first:  dibs logs %s.%d", name, array.Number(0)))
	}
	for _, attempt := range slices.Backward(attempts) {
		switch number := attempt.Hold.Lineage.Ran + 1; {
		case q.Attempt != 0 && q.Attempt != number:
		case attempt.Ran(), q.Attempt != 0, q.Follow && !attempt.State.Finished():
			return attempt, nil
		}
	}
	if q.Attempt != 0 {
		return *latest, protocol.Errorf(protocol.NotFound, "there is no record of attempt %d at job %s; its latest is %d", q.Attempt, name, latest.Hold.Lineage.Ran+1)
	}
	return *latest, nil
}

// LogRequest asks the box that has a log. User is the job's, and is empty from a box that does not say.
type LogRequest struct {
	protocol.LogQuery
	User string `json:"user,omitempty"`
}

// ServeLog reads a log of this box. Another box that asks has checked its user already.
func (m *Manager) ServeLog(ctx context.Context, _ lease.BoxID, q *LogRequest) (*protocol.LogChunk, error) {
	id := lease.HoldID(q.Job)
	if !id.Valid() || q.Stream != protocol.Stdout && q.Stream != protocol.Stderr {
		return nil, protocol.Errorf(protocol.InvalidRequest, "that names no log")
	}
	if !m.box.Ready() {
		return nil, protocol.Errorf(protocol.Unavailable, "its coordinator is starting")
	}
	for deadline := time.Now().Add(followPatience); ; time.Sleep(25 * time.Millisecond) {
		chunk, err := m.spool.ReadLog(id, q.Stream, q.Offset, m.logLimit())
		// A store that was restored may still have the record of an earlier job with this id.
		if user := m.spool.UserOf(id); errors.Is(err, fs.ErrNotExist) || user != "" && q.User != "" && user != q.User {
			return nil, protocol.Errorf(protocol.NotFound, "the logs of job %s are gone; they are kept for %s (jobs.keep_logs)", id, lease.Span(m.box.Config.Jobs.KeepLogs))
		} else if err != nil {
			return nil, protocol.Errorf(protocol.Failed, "cannot read the log: %w", err)
		}
		if !q.Follow || len(chunk.Data) > 0 || chunk.Finished || ctx.Err() != nil || time.Now().After(deadline) {
			return chunk, nil
		}
	}
}

// logLimit allows for a Config that was not made by config.Load.
func (m *Manager) logLimit() int64 { return cmp.Or(int64(m.box.Config.Jobs.LogLimit), math.MaxInt64/2) }

func (m *Manager) sweepLogs(ctx context.Context) {
	keep := m.box.Config.Jobs.KeepLogs
	for keep > 0 && ctx.Err() == nil {
		m.spool.Sweep(ctx, time.Now().Add(-keep))
		state.Sleep(ctx, min(keep/2, time.Hour))
	}
}
