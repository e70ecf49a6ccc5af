package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// cannotStart tells what passes, and holds up every job, from what is wrong with this one.
func (d *daemon) cannotStart(j *job, cause error) {
	passing := func(errno syscall.Errno) bool { return errors.Is(cause, errno) }
	if !diskFull(cause) && !slices.ContainsFunc([]syscall.Errno{syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.EROFS, syscall.EIO}, passing) {
		j.doom = fmt.Sprintf("%s cannot start it: %v", d.name, cause)
		return
	}
	reason := fmt.Sprintf("%s starts no job for now: %v", d.name, cause)
	if reason != d.stall.reason {
		d.log.Warn("cannot start jobs", "error", cause)
	}
	d.stall = setback{reason: reason, until: time.Now().Add(time.Second)}
}

// startJob is deliver for a job. If it gives no order, the keeper exits, and the job goes back to its place.
func (d *daemon) startJob(h lease.Hold) {
	j := d.jobs[h.ID]
	keeper := j.keeper
	entry, err1 := d.spool.Entry(h.ID)
	environment, err2 := d.spool.Environment(h.ID)
	err := cmp.Or(err1, err2)
	if err == nil {
		err = d.secure(h, nil)
	}
	if err == nil {
		err = d.record(h)
	}
	if err != nil {
		if keeper.Dismiss(); !errors.Is(err, compat.ErrChanged) && d.outage == nil {
			d.cannotStart(j, err)
		}
		return
	}
	spec := entry.Job.Spec
	order := holder.Order{
		Hold: h.ID, Command: spec.Command, Dir: spec.Dir, Umask: entry.Umask, Environment: environment,
		// The job may have been submitted on a box with another home, and must talk to this one.
		Variables: append(lease.Environment(h.ID, h.Cards, entry.Manner.ByUUID), lease.Variable{Name: "DIBS_HOME", Value: d.config.Home}),
		Timeout:   spec.Timeout, Grace: entry.Manner.Grace, KillLeftovers: spec.KillLeftovers, Ignored: entry.Manner.Ignored, LogLimit: d.logLimit(),
		Lifelines: d.folders.Run.Lifelines(), Attributes: d.attributesFor(entry),
	}
	j.started, j.hold, j.filed, j.keeper, j.orders = true, &h, true, nil, j.orders+1
	d.workers.Go(func() {
		keeper.Start(d.life, order)
		_, _ = d.spool.Started(h.ID) // which deletes the environment
	})
	runtime.Gosched()
	d.logGrant(h)
}

// tendRunning keeps the entry and the record of a running job up to date, and carries out a cancellation.
func (d *daemon) tendRunning(c *store.Change, h lease.Hold, j *job) error {
	j.hold = &h
	d.stayLoggedIn(h, j)
	// A keeper keeps the time limit itself, for as long as it lives.
	j.overtime = j.overtime || j.timeout > 0 && time.Since(h.Granted) > j.timeout && h.Cancel.Name == "" && holder.Judge(h.Holder).Verdict == lease.Dead && d.outlivesKeeper(h)
	if h.Cancel.Name != "" || j.overtime {
		d.terminate(h, j)
	}
	// A job that is over in a moment is spared the write. The store and the journal have its hold meanwhile.
	worthSaving := j.saved != markOf(h) && (time.Since(h.Granted).Abs() > time.Second || h.Cancel.Name != "")
	if !worthSaving && j.filed {
		return nil
	}
	entry, err := d.spool.Entry(h.ID)
	if err != nil {
		return nil // its end finds that too
	}
	if entry.Job.Hold = h; worthSaving && d.spool.Update(entry) == nil {
		j.saved = markOf(h)
		_, _ = d.spool.Started(h.ID) // which deletes the environment
	}
	if j.filed {
		return nil
	}
	record, err := d.stored(h.ID)
	if j.filed = record != nil; !j.filed && err == nil {
		c.PutJob(entry.Job)
	}
	return err
}

func (d *daemon) outlivesKeeper(h lease.Hold) bool {
	w := d.watches[h.ID]
	return w != nil && w.latest.Load() != nil && slices.ContainsFunc(w.latest.Load().Living, func(p lease.Process) bool { return p != h.Holder })
}

// terminate tells the keeper, which sends the tree TERM and then KILL. If the keeper is gone, it does so itself.
func (d *daemon) terminate(h lease.Hold, j *job) {
	w := d.watches[h.ID]
	if w == nil || w.latest.Load() == nil {
		return
	}
	if j.signalled == nil {
		j.signalled = map[lease.Process]time.Time{}
	}
	for _, p := range w.latest.Load().Living {
		// A user can write any pid into their lifeline, and must not have root signal it.
		if owner, err := holder.Owner(p.PID); err != nil || owner != j.user {
			continue
		}
		if sent, again := j.signalled[p]; !again {
			j.signalled[p] = time.Now()
			_ = holder.Signal(p, syscall.SIGTERM)
		} else if entry, _ := d.spool.Entry(h.ID); p != h.Holder && time.Since(sent) > entry.Manner.Grace {
			_ = holder.Signal(p, syscall.SIGKILL)
		}
	}
}

// ownJob returns the job that an ending proves to be over, or nil.
func (d *daemon) ownJob(e lease.Ending) *job {
	if e.Hold.Kind != lease.JobKind || e.Hold.Box != d.id || e.How == lease.Forced {
		return nil
	}
	return d.jobs[e.Hold.ID]
}

// neverStarted reports whether a hold that is ending was a job's whose keeper is gone, and had started nothing.
func (d *daemon) neverStarted(e lease.Ending) (bool, error) {
	const mostOrders = 3
	j := d.ownJob(e)
	if j == nil {
		return false, nil
	}
	started, err := d.spool.Started(e.Hold.ID)
	return !started && e.Hold.Cancel.Name == "" && j.orders < mostOrders, err
}

func (d *daemon) requeueJob(h lease.Hold) error {
	j, c := d.jobs[h.ID], d.store.Begin()
	// The journal must not bring back a grant that leaves no history.
	if err := d.unrecord(h.ID); err != nil {
		return err
	}
	d.log.Info("taking a grant back", "job", h.ID, "lane", h.Lane)
	h.Holder, j.started, j.hold = lease.Process{}, false, nil
	c.Requeue(h)
	if entry, err := d.spool.Entry(h.ID); err == nil {
		entry.Job.Hold = lease.Hold{Request: h.Request}
		c.PutJob(entry.Job)
	}
	return d.commit(c)
}

// finishWith adds a job's last record to the transaction that ends its hold, and returns it.
func (d *daemon) finishWith(c *store.Change, e lease.Ending) *lease.Job {
	j := d.ownJob(e)
	if j == nil {
		return nil
	}
	j.hold, j.over = &e.Hold, true
	entry, err1 := d.spool.Entry(e.Hold.ID)
	result, err2 := d.spool.Result(e.Hold.ID)
	if err1 != nil || err2 != nil {
		return nil // refile tries again
	}
	if j.overtime {
		result.TimedOut, result.ExitCode = true, new(124)
	}
	entry.Job.Hold, result.ExitCode = e.Hold, cmp.Or(result.ExitCode, e.ExitCode)
	finished := concluded(entry.Job, result)
	c.FinishJob(finished)
	return &finished
}

// concluded is the last record of a job whose processes are gone.
func concluded(job lease.Job, result holder.Result) lease.Job {
	var state lease.JobState
	var reason string
	switch cancel := job.Hold.Cancel.Name; {
	case cancel != "" && (result.Terminated || result.ExitCode == nil):
		state, reason = lease.Cancelled, cancelledBy(cancel)
	case !result.Started:
		state, reason = lease.Failed, "its keeper ended before it could start the command; its stderr may say why"
	case result.ExitCode == nil:
		state, reason = lease.Lost, "its processes are gone, and left no result: its keeper was killed, or its box went down"
	case result.TimedOut:
		state, reason = lease.TimedOut, fmt.Sprintf("it was ended at its time limit of %v", job.Spec.Timeout)
	case *result.ExitCode == 0:
		state, reason = lease.Succeeded, "it exited with code 0"
	case result.Signal != 0:
		state, reason = lease.Failed, fmt.Sprintf("it was ended by signal %d (%v)", result.Signal, syscall.Signal(result.Signal))
	default:
		state, reason = lease.Failed, cmp.Or(result.Failure, fmt.Sprintf("it exited with code %d", *result.ExitCode))
	}
	job.ExitCode = result.ExitCode
	return job.Finish(state, reason, cmp.Or(result.Ended, time.Now()))
}

func cancelledBy(user string) string { return user + " cancelled it" }

// jobEnded follows the end of any hold. finished is the record that went with it, if one did.
func (d *daemon) jobEnded(e lease.Ending, finished *lease.Job) {
	if finished != nil {
		if d.archive(*finished); e.At.Sub(e.Hold.Granted) < brief {
			d.understudy.until = time.Now().Add(brief)
		}
		return
	}
	// Nothing else would finish a job whose entry is gone.
	if h := e.Hold; h.Kind == lease.JobKind && h.Box == d.id && d.jobs[h.ID] == nil {
		if record, _ := d.stored(h.ID); record != nil && !record.State.Finished() {
			record.Hold = h
			_ = d.write(func(c *store.Change) { c.FinishJob(record.Finish(lease.Lost, d.missingFiles(), time.Now())) })
		}
	}
}

func (d *daemon) archive(finished lease.Job) {
	d.log.Info("a job has finished", "job", finished.Hold.ID, "state", finished.State, "reason", finished.Reason)
	d.spool.Finish(finished, d.logLimit())
	delete(d.jobs, finished.Hold.ID)
	d.notifyOfJob(finished)
}
