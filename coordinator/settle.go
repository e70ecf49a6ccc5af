package coordinator

import (
	"errors"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

const (
	mostConflicts = 8
	// mostSteps is far above what one event leads to. It keeps a record that never reads back as written from hanging the box.
	mostSteps = 2000
)

// write commits the change that build describes, and builds it again if the store moved meanwhile.
func (d *daemon) write(build func(*store.Change)) error {
	for conflicts := 0; ; conflicts++ {
		change := d.store.Begin()
		build(change)
		if err := d.commit(change); !errors.Is(err, store.ErrConflict) || conflicts == mostConflicts {
			return err
		}
	}
}

func (d *daemon) commit(change *store.Change) error {
	if change.Size() == 0 {
		return nil
	}
	if err := d.folders.Intact(); err != nil {
		d.stop(err)
		return err
	}
	d.lastWrite = time.Now()
	err := change.Commit(d.life)
	if synced := d.sync(); err == nil {
		return synced
	}
	return err
}

// settle writes until the store agrees with what this box knows, and no grant is due.
// If it cannot, the next event or tick tries again.
func (d *daemon) settle() {
	var err error
	for wrote, steps, conflicts := true, 0, 0; wrote && err == nil; steps++ {
		if steps == mostSteps {
			err = errors.New("the store does not come to rest")
		} else if wrote, err = d.step(); errors.Is(err, store.ErrConflict) && conflicts < mostConflicts {
			wrote, err, conflicts = true, nil, conflicts+1
		}
	}
	if err != nil {
		if d.life.Err() == nil && (d.trouble == nil || d.trouble.Error() != err.Error()) {
			d.log.Error("cannot grant or release", "error", err)
		}
		d.plan = lease.Schedule(d.snapshot(nil, false), time.Now())
	}
	d.trouble = err
	d.publishAll()
	d.announceConflicts()
	_ = d.recordLocks()
	if d.plan.Probe {
		d.cards.request()
	}
	d.answerWaiters()
}

func (d *daemon) step() (wrote bool, err error) {
	d.track()
	d.readLocks()
	// A write that timed out may have committed, and its waiter has then not been told.
	for id, h := range d.state.Claims {
		if d.waiters[id] != nil {
			d.deliver(h)
			return true, nil
		}
	}
	if ending, ok := d.nextDeath(); ok {
		return d.advance(&ending)
	}
	change := d.store.Begin()
	if d.upkeep(change); change.Size() > 0 {
		return true, d.commit(change)
	}
	return d.advance(nil)
}

// advance ends a hold, if one is given, and makes the next grant. One transaction does both, so a hand-off costs one disk write.
func (d *daemon) advance(ending *lease.Ending) (wrote bool, err error) {
	change := d.store.Begin()
	if ending != nil {
		// An entry that outlasted its hold would bring the hold back. One of a dead process would only be judged dead again, so it can wait.
		if ending.Judgement.Verdict != lease.Dead || ending.Hold.Timed() {
			if err := d.unrecord(ending.Hold.ID); err != nil {
				return false, err
			}
		}
		d.vacate(*ending)
		change.End(*ending)
	}
	plan := d.planGrants(ending)
	if ending == nil && len(plan.Expired) > 0 {
		h := d.state.Claims[plan.Expired[0]]
		return d.advance(&lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Expired, Judgement: lease.Dead.Because("its deadline passed")})
	}
	granting := len(plan.Grants) > 0 && d.store.Attended(plan.Grants[0].ID)
	if granting {
		change.Grant(plan.Grants[0], d.firstVouch(plan.Grants[0]))
		d.foreshadowLines(change, ending, &plan.Grants[0])
	}
	if change.Size() == 0 {
		d.plan = plan
		return false, nil
	}

	if err := d.commit(change); err != nil {
		return false, err
	}
	if granting {
		d.deliver(plan.Grants[0])
	}
	if ending != nil {
		d.ended(*ending)
	}
	return true, nil
}

// planGrants schedules, and looks once more at the first waiter to be served: Ctrl-Z sends no event.
func (d *daemon) planGrants(ending *lease.Ending) lease.Plan {
	for {
		plan := lease.Schedule(d.snapshot(ending, true), time.Now())
		if len(plan.Grants) == 0 || !holder.Stopped(plan.Grants[0].Waiter) {
			return plan
		}
		d.waiters[plan.Grants[0].ID].stopped = true
	}
}

// snapshot leaves out the hold that is ending. Unless granting is set, no waiter counts as present.
func (d *daemon) snapshot(ending *lease.Ending, granting bool) lease.Snapshot {
	s := lease.Snapshot{Slots: d.cards.slots, Partial: d.cards.partial, Queue: make([]lease.Waiter, 0, len(d.state.Requests))}
	s.Holds = slices.DeleteFunc(d.holders(), func(h lease.Held) bool { return ending != nil && ending.Hold.ID == h.ID })
	for id, request := range d.state.Requests {
		presence := d.presence(id)
		if !granting {
			presence = min(presence, lease.Returning)
		}
		s.Queue = append(s.Queue, lease.Waiter{Request: request, Presence: presence})
	}
	return s
}

// holders lists the claims, and the legacy lines that block a card.
func (d *daemon) holders() []lease.Held {
	var holders []lease.Held
	for _, h := range d.state.Claims {
		holders = append(holders, d.state.Held(h))
	}
	for _, l := range d.locks {
		if l.held != nil {
			l.held.Conflict = len(d.clashes(l)) > 0
			holders = append(holders, *l.held)
		}
	}
	return holders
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

// upkeep adds the writes that bring the store up to what this box knows, as far as one transaction has room.
func (d *daemon) upkeep(c *store.Change) {
	const room = 500
	if box := d.state.Boxes[d.id]; d.cards.probed && !slices.Equal(box.Cards, d.cards.list()) {
		c.PutBox(store.Box{ID: d.id, Name: d.name, Cards: d.cards.list()})
	}
	for _, l := range d.locks {
		d.reviseLock(c, l)
	}
	for id := range d.waiters {
		if _, queued := d.state.Requests[id]; queued && !d.store.Attended(id) && c.Size() < room {
			c.Attend(id)
		}
	}
	for id, w := range d.watches {
		finding := w.latest.Load()
		if finding == nil || c.Size() >= room {
			continue
		}
		if h, held := d.state.Claims[id]; held {
			d.vouch(c, h, *finding)
		} else if d.reviewForce(c, d.state.Forced[id], *finding) {
			return
		}
	}
}

func (d *daemon) vouch(c *store.Change, h lease.Hold, finding holder.Finding) {
	const mostDescendants = 1024
	if finding.Verdict == lease.Dead {
		return
	}
	if !d.store.Vouched(h.ID, finding.Judgement) {
		c.Vouch(h.ID, finding.Judgement)
	}
	living := finding.Living[:min(len(finding.Living), mostDescendants)]
	if h.Adopts() && slices.ContainsFunc(living, func(p lease.Process) bool { return p != h.Holder && !slices.Contains(h.Descendants, p) }) {
		h.Descendants = living
		c.Amend(h)
	}
}

// reviewForce acts on what has become of a forced holder. It reports whether it restored the hold.
func (d *daemon) reviewForce(c *store.Change, force lease.Ending, finding holder.Finding) (restored bool) {
	h := force.Hold
	switch {
	case finding.Verdict == lease.Dead || h.Timed():
		c.Bury(h.ID)
		d.removeLifeline(h.ID)
	case finding.Verdict == lease.Alive && force.Judgement.Verdict == lease.Undecidable && !h.Conflict:
		d.log.Warn("a forced holder has proved alive", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards))
		h.Conflict = true
		c.Restore(h)
		return true
	}
	return false
}

func (d *daemon) ended(e lease.Ending) {
	h := e.Hold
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
