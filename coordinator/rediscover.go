package coordinator

import (
	"fmt"
	"os"
	"time"

	"github.com/shirou/gopsutil/v4/host"

	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// journalMark tells apart the versions of one journal entry.
type journalMark struct {
	granted     bool
	deadline    int64
	descendants string
}

func markOf(h lease.Hold) journalMark {
	return journalMark{granted: len(h.Cards) > 0, deadline: h.Deadline.UnixMilli(), descendants: fmt.Sprint(h.Descendants)}
}

// record copies a hold, or a request as a hold with no cards, into the journal.
func (d *daemon) record(h lease.Hold) error {
	if mark, ok := d.journaled[h.ID]; ok && mark == markOf(h) {
		return nil
	}
	if err := d.journal.Put(h); err != nil {
		return explainDisk(err)
	}
	d.journaled[h.ID] = markOf(h)
	return nil
}

func (d *daemon) unrecord(id lease.HoldID) error {
	err := d.journal.Remove(id)
	if err == nil {
		delete(d.journaled, id)
	}
	return err
}

// mirror repairs the journal after a write to it, or to the store, that failed.
func (d *daemon) mirror() {
	for _, h := range d.state.Claims {
		_ = d.record(h)
	}
	for id, request := range d.state.Requests {
		if _, ok := d.journaled[id]; !ok {
			_ = d.record(lease.Hold{Request: request})
		}
	}
	for id := range d.journaled {
		if !d.live(id) {
			_ = d.unrecord(id)
		}
	}
}

func (d *daemon) live(id lease.HoldID) bool {
	_, held := d.state.Claims[id]
	_, queued := d.state.Requests[id]
	return held || queued
}

// rediscover adds to the store what only the journal knows: work that another
// user's coordinator granted, or that was granted from a data folder now lost.
func (d *daemon) rediscover() (err error) {
	if d.journal, err = journal.Open(d.folders.Journal()); err != nil {
		return err
	}
	entries, err := d.journal.Entries()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		d.journaled[entry.Hold.ID] = journalMark{}
		if err := d.write(func(c *store.Change) { d.reconcile(c, entry) }); err != nil {
			return err
		}
	}
	d.mirror()
	return nil
}

func (d *daemon) reconcile(c *store.Change, entry journal.Entry) {
	h := entry.Hold
	stored, held := d.state.Claims[h.ID]
	if _, forced := d.state.Forced[h.ID]; forced || entry.Abandoned {
		return
	}
	if entry.Damage != nil {
		if h = damagedHold(entry); d.live(h.ID) || d.predatesBoot(h) {
			return
		}
	}
	h.Box = d.id
	d.rebind(h.Cards)
	switch {
	case len(h.Cards) == 0 && !d.live(h.ID):
		c.Enqueue(h.Request)
	case len(h.Cards) > 0 && !held:
		d.log.Warn("found a hold that the store lacked", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards))
		c.Restore(h)
	case held && len(h.Cards) > 0 && markOf(h) != markOf(stored):
		if stored.Timed() && h.Deadline.After(stored.Deadline) {
			stored.Deadline = h.Deadline
		}
		stored.Descendants = append(stored.Descendants, h.Descendants...)
		c.Amend(stored)
	}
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
	boot, err := host.BootTime()
	return err == nil && h.Granted.Before(time.Unix(int64(boot), 0)) && d.newWatch(h).Examine().Verdict != lease.Alive
}

// sweepLifelines removes those left by runs that were killed before they were granted.
func (d *daemon) sweepLifelines() {
	files, _ := os.ReadDir(d.folders.Run.Lifelines())
	for _, file := range files {
		id := lease.HoldID(file.Name())
		_, forced := d.state.Forced[id]
		if id.Valid() && !d.live(id) && !forced && holder.Spent(d.folders.Run.Lifelines(), id) {
			d.removeLifeline(id)
		}
	}
}

// removeLifeline may fail on another user's file, whose own wrapper then removes it.
func (d *daemon) removeLifeline(id lease.HoldID) {
	_ = os.Remove(holder.LifelinePath(d.folders.Run.Lifelines(), id))
}
