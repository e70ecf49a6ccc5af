package coordinator

import (
	"os"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// tellLab adds the writes that keep the other boxes informed of this one.
func (d *daemon) tellLab(c *store.Change) {
	if !d.link.Shared() {
		return
	}
	if !d.store.Announced(d.id) {
		c.Announce(d.id, d.announcement())
	}
	v := &d.cards
	if ask := d.state.Asked(d.id); v.declared && ask > v.answered {
		v.answered, v.news = ask, true
	} else if !v.declared && (ask > v.asked || !v.probed && v.current == nil) {
		ring(v.wanted)
	}
	if !v.news || !v.probed {
		return
	}
	old, told := d.state.Sights[d.id]
	if sight := d.sight(); !told || !alike(sight, old) {
		c.PutSight(d.id, sight)
	} else {
		v.news = false
	}
}

func (d *daemon) announcement() store.Coordinator {
	return store.Coordinator{
		PID: lease.PID(os.Getpid()), Boot: holder.Boot(), Release: d.options.Release, Protocol: protocol.Version,
		Notifies: d.webhook.Wants(protocol.CardUndecidable), Features: string(protocol.Supported()),
	}
}

func (d *daemon) sight() store.Sight {
	sight := store.Sight{Partial: d.cards.partial, Notice: d.notice(), Answers: max(d.cards.answered, d.state.Sights[d.id].Answers), Legacy: d.lines(), Slowest: d.cards.slowest.Round(time.Second)}
	for _, slot := range d.cards.slots {
		sight.Cards = append(sight.Cards, slot.Sighting(time.Now()))
	}
	return sight
}

func alike(a, b store.Sight) bool {
	sameLine := func(a, b lease.Held) bool {
		return a.ID == b.ID && a.Judgement.Verdict == b.Judgement.Verdict && a.Stale == b.Stale && a.Conflict == b.Conflict
	}
	return a.Partial == b.Partial && a.Slowest == b.Slowest && a.Answers == b.Answers && (a.Notice == "") == (b.Notice == "") &&
		slices.EqualFunc(a.Legacy, b.Legacy, sameLine) && slices.EqualFunc(a.Cards, b.Cards, lease.Sighting.Resembles)
}
