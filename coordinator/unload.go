package coordinator

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// modelsOn returns the runtime's last answer, if it uses any of these cards.
func (d *daemon) modelsOn(cards []lease.Card) lease.Models {
	for _, slot := range d.cards.slots {
		if slot.Models.State != lease.NoRuntime && slices.ContainsFunc(cards, slot.Card.Overlaps) {
			return slot.Models
		}
	}
	return lease.Models{}
}

// vacate notes that a holder has left its cards, and that the next one may have to wait for an unload.
func (d *daemon) vacate(e lease.Ending) {
	d.noteVacancy(e)
	if !d.config.Runtime.Unload || d.runtimeInUse(e.Hold.ID) {
		return
	}
	for i, slot := range d.cards.slots {
		if e.Hold.Covers(slot.Card) && d.config.Runtime.Uses(slot.Card.AnswersTo) {
			d.cards.slots[i].Unloading = true
			ring(d.cards.wanted)
			ring(d.stirred)
		}
	}
}

// runtimeInUse reports whether anybody but the hold that is leaving has one of the
// runtime's cards. An unload cannot be confined to a card, and would take their model too.
func (d *daemon) runtimeInUse(leaving lease.HoldID) bool {
	return slices.ContainsFunc(d.holders(), func(h lease.Held) bool {
		return h.ID != leaving && !d.lapsed(h) && slices.ContainsFunc(d.cards.slots, func(s lease.Slot) bool { return d.config.Runtime.Uses(s.Card.AnswersTo) && h.Covers(s.Card) })
	})
}

// lapsed is true of a reservation that nothing but a loaded model keeps past its deadline.
func (d *daemon) lapsed(h lease.Held) bool {
	if !h.Overdue(time.Now()) || h.Remote() && h.Judgement.Verdict == lease.Undecidable {
		return false
	}
	return !slices.ContainsFunc(d.cards.slots, func(s lease.Slot) bool {
		return h.Covers(s.Card) && (len(s.Reading.Uses) > 0 || s.Reading.Unexplained > 0)
	})
}

func (d *daemon) unloading() bool {
	return slices.ContainsFunc(d.cards.slots, func(s lease.Slot) bool { return s.Unloading })
}

// reviewUnload acts on a probe that has just landed. An unload is done only when the card's measured memory has fallen.
func (d *daemon) reviewUnload() {
	const askAgainAfter = 10 * time.Second
	loaded, inUse := d.cards.answer.State == lease.ModelLoaded, d.runtimeInUse("")
	for i, slot := range d.cards.slots {
		if d.config.Runtime.Unload && slot.Models.State == lease.ModelLoaded && slices.ContainsFunc(d.holders(), func(h lease.Held) bool { return h.Covers(slot.Card) && d.lapsed(h) }) {
			d.cards.slots[i].Unloading = true
		}
		fresh := slot.Models.Asked.After(slot.Vacated.At)
		// With no answer, only a measurement can tell, or the runtime's not running at all.
		gone := slot.Models.State == lease.NoModel || !loaded && (slot.Reading.Used != nil || d.cards.answer.Down)
		if inUse || fresh && gone && !slot.Reading.RuntimeResident {
			d.cards.slots[i].Unloading = false
		}
	}
	if !d.unloading() {
		d.unloadAsked = time.Time{}
		return
	}
	if loaded && time.Since(d.unloadAsked) > askAgainAfter && d.unloader.TryLock() {
		answer := d.cards.answer
		d.unloadAsked = time.Now()
		d.log.Info("unloading between holders", "models", answer.Detail)
		d.workers.Go(func() {
			defer d.unloader.Unlock()
			if err := d.runtime.Unload(d.life, answer); err != nil {
				d.log.Warn("cannot unload", "error", err)
			}
			ring(d.cards.wanted)
		})
	}
}
