package coordinator

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// rediscover adds to the store what only the journal knows: work from another user's coordinator, from
// a data folder now lost, or from after the backup that was restored. Nothing is granted until it is done.
func (d *daemon) rediscover() error {
	loads := d.state.Loads
	entries, err := d.readJournal()
	if err != nil {
		return err
	}
	stored := maps.Clone(d.state.Claims)
	endings, err := d.endingsOf(slices.DeleteFunc(slices.Clone(entries), func(h lease.Hold) bool { return stored[h.ID].ID != "" }))
	if err != nil {
		return err
	}
	if err := d.dropSuperseded(); err != nil {
		return err
	}
	var requests []lease.Request
	for _, h := range entries {
		if j := d.jobs[h.ID]; j != nil && len(h.Cards) > 0 && h.Box == d.id && h.User.ID == j.user {
			j.hold = &h
		}
		e, ended := endings[h.ID]
		force, forced := d.state.Forced[h.ID]
		// A restored store may have the force, and not the conflict that came of it.
		ended, forced = ended && (!h.Conflict || e.Hold.Conflict), forced && (!h.Conflict || force.Hold.Conflict)
		// A force with no tombstone was made when this box was removed from its lab. It is no word on what still runs here.
		if forced || ended && (e.How != lease.Forced || h.Box != d.id || h.Timed()) || !d.knows(h.Granter()) {
			continue
		}
		if len(h.Cards) == 0 {
			requests = append(requests, h.Request)
		} else if err := d.write(func(c *store.Change) { d.reconcile(c, h, stored[h.ID].ID == "") }); err != nil {
			return err
		}
	}
	if err := cmp.Or(d.enqueueMissing(requests), d.rediscoverLocks(), d.rediscoverJobs()); err != nil {
		return err
	}
	if d.reconciled = loads; d.current() {
		d.mirror()
		d.reviewQueue()
	}
	return nil
}

// readJournal returns the holds and, as holds with no cards, the requests.
func (d *daemon) readJournal() (holds []lease.Hold, err error) {
	entries, err := d.journal.Entries()
	for _, entry := range entries {
		h := entry.Hold
		d.journaled[h.ID] = journalMark{granted: len(h.Cards) > 0 || entry.Damage != nil}
		if entry.Damage != nil {
			if h = damagedHold(entry); d.live(h.ID) || d.predatesBoot(h) {
				continue
			}
		}
		// Another store may have known this box under another id.
		if entry.Box == "" || entry.Box == h.Box {
			h.Box = d.id
		} else {
			h.Target = d.id
		}
		if h.Granter() == d.id {
			d.rebind(h.Cards)
		}
		if !entry.Abandoned {
			holds = append(holds, h)
		}
	}
	return holds, err
}

// dropSuperseded removes the holds that another coordinator of this box has ended, and whose history this one has inherited.
func (d *daemon) dropSuperseded() error {
	var unjournaled []lease.Hold
	for id, h := range d.state.Claims {
		if _, journaled := d.journaled[id]; !journaled && h.Box == d.id && h.Kind != lease.JobKind {
			unjournaled = append(unjournaled, h)
		}
	}
	endings, err := d.endingsOf(unjournaled)
	for id, e := range endings {
		// A holder that was forced may have come back as a conflict.
		if err == nil && (e.How != lease.Forced || e.Hold.Timed()) {
			err = d.write(func(c *store.Change) {
				if _, held := d.state.Claims[id]; held {
					c.Unclaim(id)
				}
			})
		}
	}
	return err
}

// endingsOf looks for holds in the history. Another box may have ended them while this one was away.
func (d *daemon) endingsOf(holds []lease.Hold) (map[lease.HoldID]lease.Ending, error) {
	const clockDifference = time.Hour
	missing, since := map[lease.HoldID]time.Time{}, time.Now()
	for _, h := range holds {
		if len(h.Cards) > 0 {
			if missing[h.ID] = h.Granted; h.Granted.Before(since) {
				since = h.Granted
			}
		}
	}
	found, err := d.store.History(d.life, since.Add(-clockDifference), len(missing), func(e lease.Ending) bool {
		granted, sought := missing[e.Hold.ID]
		if sought = sought && granted.Equal(e.Hold.Granted); sought {
			delete(missing, e.Hold.ID)
		}
		return sought
	})
	endings := map[lease.HoldID]lease.Ending{}
	for _, e := range found {
		endings[e.Hold.ID] = e
	}
	return endings, d.checked(err)
}

// reconcile restores only a hold that was lacking when the history was searched. Any other has just been ended from another box.
func (d *daemon) reconcile(c *store.Change, h lease.Hold, lacking bool) {
	switch stored, held := d.state.Claims[h.ID]; {
	case !held && !lacking:
	case !held:
		d.log.Warn("found a hold that the store lacked", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards))
		c.Restore(h)
	case stored.Box != h.Box:
	case stored.Timed() && h.Deadline.After(stored.Deadline):
		stored.Deadline = h.Deadline
		c.Amend(stored)
	case len(h.Checks) > len(stored.Checks) || h.Cancel != stored.Cancel && h.Cancel.Name != "":
		stored.Checks, stored.Cancel = h.Checks, cmp.Or(stored.Cancel, h.Cancel)
		c.Amend(stored)
	case slices.ContainsFunc(h.Descendants, func(p lease.Process) bool { return !slices.Contains(stored.Descendants, p) }):
		stored.Descendants = slices.Concat(stored.Descendants, h.Descendants)
		c.Amend(stored)
	}
}

func (d *daemon) enqueueMissing(requests []lease.Request) error {
	for batch := range slices.Chunk(requests, 32) {
		err := d.write(func(c *store.Change) {
			for _, r := range batch {
				if _, abandoned := d.abandoned[r.ID]; !abandoned && !d.live(r.ID) {
					c.Enqueue(r)
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// recall is for a start without a quorum. The journal is newer than the last known state, so it has the last word on this box's holds.
func (d *daemon) recall() error {
	state, heard := d.link.LastKnown()
	d.state, d.outage = state, &outage{err: unreachable(errDisconnected), began: time.Now()}
	d.heard.Store(&heard)
	holds, err := d.readJournal()
	for _, h := range holds {
		if len(h.Cards) > 0 {
			state.Claims[h.ID] = h
		}
	}
	return err
}

// rebind claims cards that another store knew under another id for this box.
func (d *daemon) rebind(cards []lease.Card) {
	for i := range cards {
		cards[i].Box, cards[i].BoxName = d.id, d.name
	}
}

// damagedHold stands for an entry whose cards are unknown, so it blocks them all.
func damagedHold(entry journal.Entry) lease.Hold {
	return lease.Hold{
		Request: lease.Request{ID: entry.Hold.ID, Kind: lease.Run, User: lease.User{Name: "unknown"}, Lane: "unknown", Note: entry.Damage.Error(), Since: entry.Written},
		Cards:   []lease.Card{{Key: lease.EveryCard, Index: string(lease.EveryCard)}},
		Granted: entry.Written,
	}
}

// predatesBoot recognises an entry that a power cut left half written.
func (d *daemon) predatesBoot(h lease.Hold) bool {
	return h.Granted.Before(d.booted) && d.newWatch(h).Examine().Verdict != lease.Alive
}
