package coordinator

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

const (
	mostConflicts = 64
	// mostSteps is far above what one event leads to. It keeps a record that never reads back as written from hanging the box.
	mostSteps = 2000
)

// write commits the change that build describes, and builds it again if the store moved meanwhile.
func (d *daemon) write(build func(*store.Change)) error {
	return d.writeOr(func(c *store.Change) error { build(c); return nil })
}

// writeOr is write for a build that may refuse.
func (d *daemon) writeOr(build func(*store.Change) error) error {
	for conflicts := 0; d.outage == nil; conflicts++ {
		change := d.store.Begin()
		if err := build(change); err != nil {
			return err
		}
		if err := d.commit(change); !errors.Is(err, store.ErrConflict) || conflicts == mostConflicts {
			return err
		}
	}
	return d.outage.err
}

// commit may return nil and yet leave an outage behind, if the store was lost just after the write.
func (d *daemon) commit(change *store.Change) error {
	if change.Size() == 0 {
		return nil
	}
	if d.outage != nil {
		return d.outage.err
	}
	if err := d.intact(); err != nil {
		return err
	}
	d.lastWrite = time.Now()
	err := d.checked(change.Commit(d.life))
	return cmp.Or(err, d.sync())
}

// checked begins an outage if err says that the store gave no answer.
func (d *daemon) checked(err error) error {
	if !errors.Is(err, store.ErrUnreachable) {
		return err
	}
	d.lose(err)
	return d.outage.err
}

// settle writes until the store agrees with what this box knows, and no grant is due.
// If it cannot, the next event or tick tries again.
func (d *daemon) settle() {
	var err error
	for wrote, steps, conflicts := true, 0, 0; wrote && err == nil && d.outage == nil; steps++ {
		if steps == mostSteps {
			err = errors.New("the store does not come to rest")
		} else if wrote, err = d.step(); errors.Is(err, store.ErrConflict) && conflicts < mostConflicts {
			wrote, err, conflicts = true, nil, conflicts+1
		}
	}
	if d.outage != nil {
		err = nil
		d.track()
		d.readLocks()
	} else if err != nil && d.life.Err() == nil && (d.trouble == nil || d.trouble.Error() != err.Error()) {
		d.log.Error("cannot grant or release", "error", err)
	}
	if d.trouble = err; err != nil || d.outage != nil {
		d.plan = lease.Schedule(d.snapshot(nil, false), time.Now())
		d.rested = 0
	} else {
		d.rested = d.state.Revision
	}
	// A grant may have committed unseen, so a line is never taken away on the word of an old state.
	if d.current() {
		d.publishAll()
		_ = d.recordLocks()
	}
	d.announceConflicts()
	if d.plan.Probe {
		d.cards.request()
	}
	d.planAbroad()
	d.takeJobs()
	d.tendUnderstudy()
	d.markJobs()
	close(d.passed)
	d.passed = make(chan struct{})
	d.answerWaiters()
}

func (d *daemon) step() (wrote bool, err error) {
	if !d.current() {
		return true, d.rediscover()
	}
	d.track()
	d.readLocks()
	// Another box has granted it, or a write that timed out has committed.
	for id, h := range d.state.Claims {
		if d.waiters[id] != nil {
			d.deliver(h)
			return true, nil
		}
	}
	if err := d.openLedger(); err != nil {
		return false, err
	}
	d.noticeDepartures()
	if ending, ok := d.nextEnding(); ok {
		return d.advance(&ending)
	}
	change := d.store.Begin()
	if d.upkeep(change); change.Size() == 0 {
		err = d.tendJobs(change)
	}
	if err == nil && change.Size() == 0 {
		d.amendHolds(change)
	}
	if err != nil {
		return false, err
	} else if change.Size() > 0 {
		return true, d.commit(change)
	}
	if wrote, err := d.advance(nil); wrote || err != nil {
		return wrote, err
	}
	return d.expireJobs()
}

// advance ends a hold, if one is given, and makes the next grant. One transaction does both, so a hand-off costs one disk write.
func (d *daemon) advance(ending *lease.Ending) (wrote bool, err error) {
	if d.outage != nil {
		return false, d.outage.err
	}
	change := d.store.Begin()
	var finished *lease.Job
	if ending != nil {
		if again, err := d.neverStarted(*ending); err != nil {
			return false, err
		} else if again {
			return true, d.requeueJob(ending.Hold)
		}
		ending.Hold = d.withActivity(ending.Hold)
		d.vacate(*ending)
		change.End(*ending)
		finished = d.finishWith(change, *ending)
	}
	plan := d.planGrants(ending)
	if ending == nil && len(plan.Expired) > 0 {
		h, judgement := d.state.Claims[plan.Expired[0]], lease.Dead.Because("its deadline passed")
		if d.watches[h.ID].untethered() {
			judgement.Reason = "the process that made it has ended"
		}
		return d.advance(&lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Expired, Judgement: judgement})
	}
	grant, err := d.addGrant(change, plan, ending)
	if grant != nil && d.policy.Limited() {
		change.Ration(grant.ID)
	}
	switch {
	case change.Size() > 0:
	case errors.Is(err, compat.ErrChanged), errors.Is(err, errExcused):
		return true, nil
	default:
		d.plan = plan
		return false, err
	}

	if err := d.commit(change); err != nil {
		// After an outage the entry stays, and makes the grant whether or not this write did.
		if grant != nil && grant.Remote() && d.outage == nil && errors.Is(err, store.ErrConflict) {
			_ = d.unrecord(grant.ID)
		} else if grant != nil && grant.Kind == lease.JobKind {
			d.jobs[grant.ID].keeper.Dismiss()
		}
		return false, err
	}
	switch {
	case grant == nil:
	case grant.Remote():
		d.logGrant(*grant)
	case grant.Kind == lease.JobKind:
		d.startJob(*grant)
	default:
		d.deliver(*grant)
	}
	if ending != nil {
		if grant != nil {
			d.handedOff.Store(&handOff{from: ending.Hold.ID, at: time.Now()})
		}
		d.ended(*ending)
		d.jobEnded(*ending, finished)
	}
	return true, nil
}

// addGrant adds the plan's first grant, if it can be made now.
func (d *daemon) addGrant(c *store.Change, plan lease.Plan, ending *lease.Ending) (*lease.Hold, error) {
	if len(plan.Grants) == 0 || !d.current() {
		return nil, nil
	}
	h := &plan.Grants[0]
	if !h.Remote() {
		if h.Kind == lease.JobKind {
			if err := d.spawnKeeper(h); err != nil {
				return nil, err
			}
		} else if !d.store.Attended(h.ID) {
			return nil, nil
		}
		c.Grant(*h, d.firstVouch(*h))
		d.foreshadowLines(c, ending, h)
		return h, nil
	}
	// The journal makes the grant even if this write is lost. It cannot ride with an ending that might then not hold.
	if ending != nil && (ending.Judgement.Verdict != lease.Dead || ending.How == lease.Expired) {
		return nil, nil
	}
	// Another box tells its waiter as soon as the grant commits, so what deliver does here has to come first.
	planned := d.state.Revision
	if err := d.secure(*h, ending); err != nil {
		return nil, err
	}
	if !d.current() || d.state.Revision != planned {
		return nil, compat.ErrChanged
	}
	if err := d.record(*h); err != nil {
		return nil, err
	}
	c.Grant(*h, lease.Alive.Because("just granted"))
	return h, nil
}

// planGrants schedules, and looks once more at the first waiter to be served: Ctrl-Z sends no event.
func (d *daemon) planGrants(ending *lease.Ending) lease.Plan {
	for d.accrue(nil); ; {
		plan := lease.Schedule(d.snapshot(ending, true), time.Now())
		if len(plan.Grants) == 0 || d.waiters[plan.Grants[0].ID] == nil || !holder.Stopped(plan.Grants[0].Waiter) {
			// A head whose grant is planned stays the head until that is made.
			if !slices.ContainsFunc(plan.Grants, func(h lease.Hold) bool { return h.ID == d.turns.head }) {
				d.turns.head = plan.Head
			}
			return plan
		}
		d.waiters[plan.Grants[0].ID].stopped = true
	}
}

// firstVouch is the word that the hold's watch will have too, which saves a second write.
func (d *daemon) firstVouch(h lease.Hold) lease.Judgement {
	if h.Timed() {
		return d.newWatch(h).Examine().Judgement
	}
	if judgement := holder.Judge(h.Holder); judgement.Verdict == lease.Alive {
		return judgement
	}
	return lease.Alive.Because("just granted")
}

// nextEnding returns that of a hold which was released in an outage, was never taken up, or whose holder is proven dead.
func (d *daemon) nextEnding() (lease.Ending, bool) {
	for id, e := range d.released {
		if h, held := d.state.Claims[id]; held {
			e.Hold = h
			return e, true
		}
		if d.journal.RemoveRelease(id) == nil {
			delete(d.released, id)
		}
	}
	for id, w := range d.watches {
		h, held := d.state.Claims[id]
		if a, abandoned := d.abandoned[id]; held && abandoned {
			return lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Released, Judgement: lease.Dead.Because("%s", a.reason)}, true
		}
		if finding := w.latest.Load(); held && finding != nil && finding.Verdict == lease.Dead {
			return deathOf(h, *finding), true
		}
	}
	return lease.Ending{}, false
}

// noticeDepartures does for a hold that another box has ended what advance does for the others.
func (d *daemon) noticeDepartures() {
	for id, h := range d.occupants {
		if _, held := d.state.Claims[id]; !held {
			d.vacate(lease.Ending{Hold: h})
			delete(d.occupants, id)
			// The journal would make the grant again if it was taken back, or if this box lost the lab's history.
			if h.Remote() {
				_ = d.unrecord(id) // mirror tries again
			}
		}
	}
	for id, h := range d.state.Claims {
		if h.Granter() == d.id {
			d.occupants[id] = h
		}
	}
}

func (d *daemon) ended(e lease.Ending) {
	h := e.Hold
	delete(d.occupants, h.ID)
	if e.How == lease.Forced {
		d.log.Warn("forced", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards), "by", e.By.Name, "reason", e.Reason, "verdict", e.Judgement.Verdict)
	} else {
		d.log.Info("ended", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards), "how", e.How, "reason", e.Judgement.Reason)
	}
	if d.unrecord(h.ID) == nil && e.How != lease.Forced {
		d.removeLifeline(h.ID)
	}
	d.tell(h.ID, protocol.News{Message: endingNews(e), Ended: true, Over: e.Judgement.Verdict == lease.Dead})
}
