package coordinator

import (
	"fmt"
	"os"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// journalMark tells apart the versions of one journal entry.
type journalMark struct {
	granted, conflict bool
	deadline          int64
	descendants       string
	checks            int
	cancel            lease.User
}

func markOf(h lease.Hold) journalMark {
	return journalMark{granted: len(h.Cards) > 0, conflict: h.Conflict, deadline: h.Deadline.UnixMilli(), descendants: fmt.Sprint(h.Descendants), checks: len(h.Checks), cancel: h.Cancel}
}

// record copies a hold, or a request as a hold with no cards, into the journal, if this box has a part in it.
func (d *daemon) record(h lease.Hold) error {
	if mark, ok := d.journaled[h.ID]; ok && mark == markOf(h) || h.Box != d.id && h.Granter() != d.id {
		return nil
	}
	err := d.journal.Put(h, d.id)
	// Nothing but the journal would bring a timed reservation back after a reboot and a restore. The rest is flushed on the next tick.
	if err == nil && h.Timed() {
		err = d.journal.Flush()
	}
	if err != nil {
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

// untold reports whether a hold's client cannot have heard of it, because it is journaled before the client is told.
func (d *daemon) untold(h lease.Hold) bool {
	mark, ok := d.journaled[h.ID]
	return ok && !mark.granted && h.Box == d.id
}

// current reports whether the state may be acted on: it comes from the store, and lacks nothing that the journal has.
func (d *daemon) current() bool { return d.outage == nil && d.reconciled == d.state.Loads }

// mirror brings the journal up to date with what other boxes have done, and repairs it after a write that failed.
func (d *daemon) mirror() {
	for id, h := range d.state.Claims {
		if _, released := d.released[id]; !released && !d.untold(h) {
			_ = d.record(h)
		}
	}
	for id, request := range d.state.Requests {
		// A job waits in the spool.
		if _, ok := d.journaled[id]; !ok && request.Box == d.id && request.Kind != lease.JobKind {
			_ = d.record(lease.Hold{Request: request})
		}
	}
	for id, mark := range d.journaled {
		if _, held := d.state.Claims[id]; !held && (mark.granted || !d.live(id)) {
			_ = d.unrecord(id)
		}
	}
}

func (d *daemon) live(id lease.HoldID) bool {
	_, held := d.state.Claims[id]
	_, queued := d.state.Requests[id]
	return held || queued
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
	_ = os.Remove(holder.LifelinePath(d.folders.LifelinesOf(id), id))
}
