package jobs

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Retry has jobs that did not succeed run again, and with them those that were cancelled for them.
func (m *Manager) Retry(ctx context.Context, who peer.Peer, s *protocol.Selection) (*protocol.Acted, error) {
	var jobs, cancelled []lease.Job
	err := m.box.Steadily(ctx, func() (err error) {
		jobs, cancelled, err = m.toRetry(ctx, who, s)
		return err
	})
	if err != nil {
		return nil, err
	}
	acted := &protocol.Acted{}
	// A job is submitted after those that it waits for, and must not be queued again before them.
	slices.SortFunc(jobs, func(a, b lease.Job) int { return cmp.Compare(firstOrder(a), firstOrder(b)) })
	for _, job := range jobs {
		if m.retryOne(ctx, who, job, acted) {
			acted.Changed = append(acted.Changed, job.Hold.JobName())
		} else if len(s.Jobs) > 0 {
			acted.Unchanged = append(acted.Unchanged, job.Hold.JobName())
		}
	}
	again := map[lease.HoldID]bool{}
	for _, name := range acted.Changed {
		// Whoever waited for a task's array waited for the task too.
		array, _, _ := cutTask(string(name))
		again[name], again[lease.HoldID(array)+"."] = true, true
	}
	slices.SortFunc(cancelled, func(a, b lease.Job) int { return cmp.Compare(firstOrder(a), firstOrder(b)) })
	for _, job := range cancelled {
		array, _, _ := cutTask(string(job.CancelledFor))
		name, due := job.Hold.JobName(), again[job.CancelledFor] || again[lease.HoldID(array)] || again[job.CancelledFor+"."]
		if due && !again[name] && m.retryOne(ctx, who, job, acted) {
			acted.Revived, again[name] = append(acted.Revived, name), true
		}
	}
	m.tellOwners(ctx, who, slices.Concat(jobs, cancelled), slices.Concat(acted.Changed, acted.Revived), "retried")
	return acted, ctx.Err()
}

func firstOrder(j lease.Job) int64 { return cmp.Or(j.Hold.Lineage.Seed, j.Hold.Order) }

// toRetry also returns the jobs that were cancelled for others since, and that the caller may retry.
func (m *Manager) toRetry(ctx context.Context, who peer.Peer, s *protocol.Selection) (jobs, cancelled []lease.Job, err error) {
	const clockDifference = time.Hour
	jobs, err = m.selected(ctx, who, s, "retry")
	if err != nil {
		return nil, nil, err
	}
	var since time.Time
	if len(s.Jobs) > 0 {
		since = time.Unix(0, firstOrder(slices.MinFunc(jobs, func(a, b lease.Job) int { return cmp.Compare(firstOrder(a), firstOrder(b)) }))).Add(-clockDifference)
	}
	var history *store.Store
	var self lease.BoxID
	err = m.box.Read(ctx, func(v *state.View) error {
		history, self = v.Store(), v.Self
		return cmp.Or(v.Lost(), v.Unheard())
	})
	if err != nil {
		return nil, nil, err
	}
	later := map[lease.HoldID]bool{}
	for job, err := range history.FinishedJobs(ctx, math.MaxInt) {
		switch name := job.Hold.JobName(); {
		case errors.Is(err, store.ErrDamaged):
		case err != nil:
			return nil, nil, err
		case job.Ended.Before(since):
			return jobs, cancelled, checkLanes(who, self, jobs, "retry")
		case later[name]:
		default:
			later[name] = true
			if len(s.Jobs) == 0 && job.State != lease.Succeeded && covers(self, who, s, &job.Hold.Request, job.State) {
				jobs = append(jobs, job)
			}
			if job.CancelledFor != "" && who.Manages(job.Hold.Request, self) && who.CheckLane(job.Hold.Request, self, "retry") == nil {
				cancelled = append(cancelled, job)
			}
		}
	}
	return jobs, cancelled, checkLanes(who, self, jobs, "retry")
}

func (m *Manager) retryOne(ctx context.Context, who peer.Peer, job lease.Job, acted *protocol.Acted) (retried bool) {
	unfinishedArray := job.Hold.Array != nil && !job.State.Finished()
	if job.State == lease.Succeeded || job.Again || !job.State.Finished() && !unfinishedArray {
		return false
	}
	done, err := m.sendErrand(ctx, who, job, Errand{})
	if err != nil {
		refuse(acted, job, err)
	}
	return err == nil && done.Changed
}

// retry is the errand.
func (m *Manager) retry(tx *state.Tx, e *Errand) (changed bool, err error) {
	record, err := tx.Job(e.ID)
	switch j := m.jobs[e.ID]; {
	case err != nil || record == nil || record.State == lease.Succeeded:
		return false, err
	case j != nil && progressOf(tx.View, e.ID).Stopped != "":
		return false, protocol.Errorf(protocol.Busy, "it is being stopped, and some of its tasks still run").With("wait for that first:  dibs wait " + string(record.Hold.JobName()))
	case j != nil && record.Spec.Array != nil && !record.State.Finished():
		return m.renewTasks(tx, e, j)
	case !record.State.Finished():
		return false, nil
	case j != nil || !tx.Current():
		return false, protocol.Errorf(protocol.Busy, "%s has not finished with its last attempt", tx.Name).With("try again")
	case record.Hold.Lineage.Serial >= sweep.MostSerials:
		return false, protocol.Errorf(protocol.InvalidRequest, "it has had %d attempts, which is the limit", sweep.MostSerials).With("submit it again")
	}
	if known, err := m.knowsOf(tx.View, record.Next().Hold.ID); known || err != nil {
		return false, err
	}
	entry, environment, err := m.spool.ForRetry(e.ID)
	if spool.Damaged(err) {
		return false, protocol.Errorf(protocol.NotFound, "%s no longer has its environment, which is kept for %s (jobs.keep_logs), and was not kept by older releases", tx.Name, lease.Span(m.box.Config.Jobs.KeepLogs)).
			With("submit it again")
	}
	if err != nil {
		return false, err
	}
	entry.Job.Hold.Granted, entry.Job.Hold.Cards, entry.Job.ExitCode = record.Hold.Granted, record.Hold.Cards, record.ExitCode
	before := entry.Job
	entry.Job, entry.Follows = before.Next(), e.ID
	entry.Job.Hold.Lineage.Failures = 0
	var parts []spool.Content
	if before.Spec.Array != nil {
		if parts, err = m.renewArray(&entry, before, e); parts == nil {
			return false, err
		}
	}
	if entry.Here {
		entry.Job.Hold.Among = nil
	}
	r := &entry.Job.Hold.Request
	if err := cmp.Or(leaveOutOlder(tx.View, r), tx.CheckQueueLimit(r), tx.CheckRoomForJob(sizeOf(entry.Job), m.sizes[entry.Account.User])); err != nil {
		return false, err
	}
	m.Cards.Stamp(tx, r)
	if err := m.addOffspring(entry, environment, parts...); err != nil {
		return false, advice.OnDisk(err)
	}
	return true, nil
}

// chosen says which of an array's tasks the errand is about.
func (e *Errand) chosen(spec *lease.Array) func(index int) bool {
	return func(index int) bool { return e.Task == nil || spec.Number(index) == *e.Task }
}

// renewArray makes an entry that of a finished array's next attempt, and returns its files. They are nil if no task is to be retried.
func (m *Manager) renewArray(entry *spool.Entry, before lease.Job, e *Errand) ([]spool.Content, error) {
	ledger, err := m.readLedger(before)
	if err != nil {
		return nil, err
	}
	list, err := m.spool.ReadPart(before.Hold.ID, spool.Entries, 0, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	data, count := ledger.Renewed(e.chosen(before.Spec.Array), true)
	if count+len(ledger.Issued()) == 0 {
		return nil, nil
	}
	counts := sweep.NewLedger(data).Counts()
	entry.Job.Hold.Array = &lease.Progress{Counts: counts, MaxRunning: before.Hold.Array.MaxRunning, Round: before.Hold.Array.Round + 1}
	entry.Forgiven = counts.Failures()
	if ledger.Counts().Succeeded+ledger.Counts().Failures() > 0 {
		entry.Job.Hold.Lineage.Ran++
	}
	return []spool.Content{{Part: spool.Ledger, Data: data}, {Part: spool.Entries, Data: list}}, nil
}

// renewTasks is for an array that is still at work.
func (m *Manager) renewTasks(tx *state.Tx, e *Errand, j *job) (changed bool, err error) {
	a, err := m.openArray(e.ID, j)
	if err != nil {
		return false, err
	}
	data, count := a.Renewed(e.chosen(a.spec), false)
	if count == 0 {
		return false, nil
	}
	// Whatever comes of the writes, the disk has the last word.
	j.array = nil
	m.touch(e.ID)
	tx.Retry(e.ID)
	err = m.amendEntry(e.ID, func(entry *spool.Entry) {
		entry.Job.Hold.Array.Round, entry.Forgiven = a.round+1, sweep.NewLedger(data).Counts().Failures()
	})
	if err == nil {
		err = m.spool.PatchLedger(e.ID, []spool.Patch{{Data: data}})
	}
	if err != nil {
		return false, advice.OnDisk(err)
	}
	return true, nil
}
