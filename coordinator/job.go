package coordinator

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// job is what the daemon keeps in memory of an entry in the spool. Its command and environment stay on disk.
type job struct {
	// user, here, heir, expires and timeout are the entry's.
	user    lease.UserID
	here    bool
	heir    lease.BoxID
	expires time.Time
	timeout time.Duration
	// tended is the last call of tendJobs that found it in this box's queue.
	tended int
	// started is true from the moment that a keeper may have had its order.
	started bool
	// excuse says why it cannot start, and doom why it never will.
	excuse, doom string

	keeper *launch.Keeper
	// loggedIn says that its user's login has been seen to.
	loggedIn bool
	// orders counts the keepers that were told to start it.
	orders int
	// hold is its claim as last seen, and saved that which the entry has. over says that its processes are proven gone.
	hold  *lease.Hold
	saved journalMark
	over  bool
	// overtime says that it was ended at its time limit without its keeper.
	overtime bool
	// orphaned is since when the store has had no record of the job that it waits for.
	orphaned time.Time
	// filed says that the store is known to have its record.
	filed bool
	// signalled has the time at which each process of a cancelled job was sent TERM.
	signalled map[lease.Process]time.Time
}

// setback is a reason not to try something again for a moment.
type setback struct {
	reason string
	until  time.Time
}

func (s setback) lasts() bool { return s.reason != "" && time.Now().Before(s.until) }

func (d *daemon) openSpool() (err error) {
	if d.spool, err = spool.Open(d.folders.Jobs()); err != nil {
		return err
	}
	ids, err := d.spool.Unfinished()
	for _, id := range ids {
		entry, err := d.spool.Entry(id)
		if spool.Damaged(err) {
			d.log.Error("a job's entry is damaged, so the job is lost", "error", err)
			d.spool.Remove(id)
			continue
		}
		if err == nil {
			d.adoptEntry(entry).started, err = d.spool.Started(id)
		}
		if err != nil {
			return err
		}
	}
	d.strandedJobs = d.folders.OtherJobs()
	d.markedJobs = len(d.jobs) > 0
	d.folders.MarkJobs(d.markedJobs)
	return err
}

func (d *daemon) adoptEntry(entry spool.Entry) *job {
	j := &job{user: entry.Account.User, here: entry.Here, heir: entry.Heir, expires: entry.Job.Hold.Expires, timeout: entry.Job.Spec.Timeout}
	if err := protocol.CheckActionable(entry.Job); protocol.HasCode(err, protocol.IncompatibleProtocol) {
		j.excuse = fmt.Sprintf("%s: %v", protocol.IncompatibleProtocol, err)
	} else if err != nil {
		j.doom = err.Error()
	} else if err := entry.Account.Check(); err != nil {
		j.excuse = err.Error()
	}
	d.jobs[entry.Job.Hold.ID] = j
	delete(d.retracted, entry.Job.Hold.ID)
	// What became of an earlier request with this id says nothing of the job.
	delete(d.abandoned, entry.Job.Hold.ID)
	return j
}

// rediscoverJobs gives a new store this box's finished jobs. tendJobs then gives it the others.
func (d *daemon) rediscoverJobs() error {
	for _, j := range d.jobs {
		j.filed = false
	}
	if d.outage != nil {
		return d.outage.err
	}
	return d.checked(d.spool.Replay(d.store.Epoch(), func(jobs iter.Seq[lease.Job]) error {
		return store.Import(d.life, d.conn.Client, func(yield func(store.Record, error) bool) {
			jobs(func(j lease.Job) bool { return yield(store.JobRecord(j), nil) })
		})
	}))
}

// stored reads a job's record, or nil.
func (d *daemon) stored(id lease.HoldID) (*lease.Job, error) {
	if d.outage != nil {
		return nil, d.outage.err
	}
	record, err := d.store.Job(d.life, id)
	return record, d.checked(err)
}

// unfinished reports whether a job is queued, holds cards, or may still run after a force.
func (d *daemon) unfinished(id lease.HoldID) bool {
	_, forced := d.state.Forced[id]
	return forced || d.live(id)
}

// readiness is to a job what presence is to a waiter. box is the one whose queue is being served.
func (d *daemon) readiness(r *lease.Request, box lease.BoxID, ending *lease.Ending) (presence lease.Presence, excuse string) {
	j := d.jobs[r.ID]
	switch {
	case j != nil && (j.excuse != "" || j.doom != ""):
		return lease.Absent, cmp.Or(j.doom, j.excuse)
	// Its wait ran out while nothing could cancel it.
	case !r.Expires.IsZero() && time.Since(r.Expires) > d.lateStart():
		return lease.Absent, "no coordinator could start it in time"
	// The very next step releases it, and a later job must not get the card first.
	case j != nil && ending != nil && r.After == ending.Hold.ID:
		return lease.Returning, ""
	case r.After != "":
		return lease.Absent, ""
	case r.Unbound() && r.Box != d.id && d.stateOf(r.Box) != protocol.BoxUp && d.stateOf(r.Box) != protocol.BoxDraining:
		return lease.Absent, "it is still on the box that it was submitted on, and " + d.silence(r.Box, d.nameOf(r.Box))
	case box != d.id:
		return lease.Returning, ""
	case d.stall.lasts():
		return lease.Absent, d.stall.reason
	case r.Unbound():
		if s := d.takes.setback(r); s.lasts() {
			return lease.Absent, s.reason
		}
		return lease.Returning, ""
	case j == nil || j.started:
		return lease.Absent, "it is being taken out of the queue"
	default:
		return lease.Present, ""
	}
}

// lateStart is how long after its wait has run out a job may still start, because a probe or another box was slow to answer.
func (d *daemon) lateStart() time.Duration {
	if d.cards.declared {
		return boxPatience
	}
	return boxPatience + d.probeTime(d.id)
}

// unheard fails while a box has not written to this store, as after a restore. Only that box knows of its unfinished jobs.
func (d *daemon) unheard() error {
	for id, box := range d.state.Boxes {
		if id != d.id && d.state.Roster.Member(id) != nil && !d.state.Spoken(id) {
			return protocol.Errorf(protocol.Unavailable, "%s may have that job, and has not spoken since the store was restored", box.Name).
				With("bring it back or, if it is gone for good:  dibs lab remove " + box.Name)
		}
	}
	return nil
}

// strandedNotice is for a coordinator that was started while another user's had jobs.
func (d *daemon) strandedNotice() string {
	if d.strandedJobs == "" {
		return ""
	}
	name := peer.Known(d.strandedJobs).Name
	return fmt.Sprintf("the coordinator of %[1]s has unfinished jobs, which this one cannot see or start; to get them back, run dibs stop, and then as %[1]s: dibs serve --detach", name)
}

// markJobs leaves word for other users' coordinators, for as long as this one has unfinished jobs.
func (d *daemon) markJobs() {
	if has := len(d.jobs) > 0; has != d.markedJobs {
		d.markedJobs = has
		d.folders.MarkJobs(has)
	}
}

// doubles are this box's running jobs whose ids another box's claims have taken, as a join can bring about. They keep their cards.
func (d *daemon) doubles() (holders []lease.Held) {
	for id, other := range d.state.Claims {
		if j := d.jobs[id]; other.Box != d.id && j != nil && j.started {
			h := *cmp.Or(j.hold, &lease.Hold{Request: other.Request, Cards: []lease.Card{{Key: lease.EveryCard, Box: d.id, BoxName: d.name, Index: string(lease.EveryCard)}}})
			holders = append(holders, lease.Held{Hold: h, Judgement: lease.Undecidable.Because("a job on another box has the same id, and this one is judged when that has ended")})
		}
	}
	return holders
}

func (d *daemon) sweepLogs() {
	keep := d.config.Jobs.KeepLogs
	for keep > 0 {
		d.spool.Sweep(d.life, time.Now().Add(-keep))
		select {
		case <-time.After(min(keep/2, time.Hour)):
		case <-d.life.Done():
			return
		}
	}
}

// logLimit allows for a Config that was not made by config.Load.
func (d *daemon) logLimit() int64 { return cmp.Or(int64(d.config.Jobs.LogLimit), math.MaxInt64/2) }
