package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// others lists the lab's other boxes by name. One that has joined but never connected has no cards yet.
func (d *daemon) others() []store.Box {
	boxes := maps.Clone(d.state.Boxes)
	for _, m := range d.state.Roster.Members {
		boxes[m.Box] = store.Box{ID: m.Box, Name: m.Name, Cards: boxes[m.Box].Cards}
	}
	delete(boxes, d.id)
	return slices.SortedFunc(maps.Values(boxes), func(a, b store.Box) int { return cmp.Compare(a.Name, b.Name) })
}

func (d *daemon) knows(box lease.BoxID) bool {
	_, recorded := d.state.Boxes[box]
	return box == d.id || recorded || d.state.Roster.Member(box) != nil
}

// silence says why another box is not heard from, or is empty.
func (d *daemon) silence(box lease.BoxID, name string) string {
	_, up := d.state.Up[box]
	switch {
	case d.outage != nil:
		return fmt.Sprintf("there is no word of %s while the store cannot be reached", name)
	case !d.knows(box):
		return name + " is not in this box's lab"
	case !up:
		return name + " is silent"
	case d.incompatible(box):
		return fmt.Sprintf("%s speaks protocol %d, and this box %d, so it is left out of scheduling", name, d.state.Up[box].Protocol, protocol.Version)
	default:
		return ""
	}
}

func (d *daemon) incompatible(box lease.BoxID) bool {
	coordinator, up := d.state.Up[box]
	return up && box != d.id && coordinator.Protocol != protocol.Version
}

// nameOf is empty for a box that has left.
func (d *daemon) nameOf(box lease.BoxID) string {
	if m := d.state.Roster.Member(box); m != nil {
		return m.Name
	}
	return d.state.Boxes[box].Name
}

// held gives a claim the best word that there is on its holder.
func (d *daemon) held(h lease.Hold) lease.Held {
	held := d.state.Held(h)
	_, vouched := d.state.Vouches[h.ID]
	_, released := d.released[h.ID]
	switch w := d.watches[h.ID]; {
	case released:
		held.Judgement = lease.Dead.Because("it is released, and the store is still to be told")
	case h.Box != d.id && (!vouched || d.outage != nil):
		if silence := d.silence(h.Box, cmp.Or(h.From, d.state.Boxes[h.Box].Name)); silence != "" {
			held.Judgement = lease.Undecidable.Because("%s", silence)
		}
	case d.outage != nil && w != nil && w.latest.Load() != nil:
		held.Judgement = w.latest.Load().Judgement
	}
	return held
}

// findBox returns the box whose cards are meant: the one that is named, or else the one that has the first of the cards.
func (d *daemon) findBox(name string, cards []string) (store.Box, error) {
	self := store.Box{ID: d.id, Name: d.name, Cards: d.cards.list()}
	if name = strings.TrimSpace(name); name == "" && len(cards) == 0 {
		return self, nil
	}
	boxes := append([]store.Box{self}, d.others()...)
	if name == "" {
		first := strings.TrimSpace(cards[0])
		var qualified bool
		if name, _, qualified = strings.Cut(first, "/"); !qualified || len(boxes) == 1 {
			hasUUID := func(c lease.Card) bool { return c.UUID != "" && strings.EqualFold(c.UUID, first) }
			return boxes[max(0, slices.IndexFunc(boxes, func(b store.Box) bool { return slices.ContainsFunc(b.Cards, hasUUID) }))], nil
		}
	}
	var names []string
	for _, box := range boxes {
		if names = append(names, box.Name); strings.EqualFold(box.Name, name) {
			return box, nil
		}
	}
	switch {
	case d.outage != nil:
		return self, d.outage.err
	case len(boxes) == 1:
		return self, protocol.Errorf(protocol.Impossible, "there is no box %q; this one is %s", name, d.name).With("leave the box's name out")
	default:
		return self, protocol.Errorf(protocol.Impossible, "there is no box %q; the lab has %s", name, strings.Join(names, ", ")).With("to see their cards:  dibs status")
	}
}

// catalogOf lists the cards of this box or of another.
func (d *daemon) catalogOf(box store.Box) catalog {
	if box.ID == d.id {
		return d.cards.catalog()
	}
	return catalog{owner: box.Name, cards: box.Cards, partial: len(box.Cards) == 0 || d.state.Sights[box.ID].Partial}
}

// planOf works out what another box would do with its cards. Its sight counts as fresh if it answers the ask of this revision.
func (d *daemon) planOf(box store.Box, asked int64) lease.Plan {
	now, sight := time.Now(), d.state.Sights[box.ID]
	s := lease.Snapshot{Foreign: true, Silence: d.silence(box.ID, box.Name), Partial: d.catalogOf(box).partial, Holds: d.claimsOn(box.ID), Queue: d.queueOf(box.ID, nil, true), Drain: d.draining(box.ID)}
	s.Slots = d.slotsOf(box, s.Silence == "" && sight.Answers >= asked, now)
	d.govern(&s, box.ID, nil)
	for _, line := range sight.Legacy {
		if s.Silence != "" {
			line.Judgement = lease.Undecidable.Because("%s", s.Silence)
		}
		s.Holds = append(s.Holds, line)
	}
	return lease.Schedule(s, now)
}

// slotsOf lists another box's cards. Unless its sight is fresh, only their sizes are taken from it.
func (d *daemon) slotsOf(box store.Box, fresh bool, now time.Time) (slots []lease.Slot) {
	sight := d.state.Sights[box.ID]
	for _, card := range box.Cards {
		var sighting lease.Sighting
		var taken time.Time
		if i := slices.IndexFunc(sight.Cards, func(s lease.Sighting) bool { return s.Key == card.Key }); i >= 0 && fresh {
			sighting, taken = sight.Cards[i], now
		} else if i >= 0 {
			sighting.Total = sight.Cards[i].Total
		}
		sighting.Uses = slices.DeleteFunc(slices.Clone(sighting.Uses), func(u lease.Use) bool { return u.Hold != "" && !d.live(u.Hold) })
		slots = append(slots, sighting.Slot(card, taken))
	}
	return slots
}

// planAbroad plans for the boxes whose cards this box's waiters want.
func (d *daemon) planAbroad() {
	wanted := map[lease.BoxID]bool{}
	for _, w := range d.waiters {
		if w.target != d.id {
			wanted[w.target] = true
		}
	}
	if d.abroad = nil; len(wanted) == 0 {
		return
	}
	for _, box := range d.others() {
		if wanted[box.ID] {
			d.abroad = append(d.abroad, d.planOf(box, 0))
		}
	}
}

func hasProbes(box store.Box) bool {
	return slices.ContainsFunc(box.Cards, func(c lease.Card) bool { return c.Vendor != lease.Unprobed })
}

// askAbroad has other boxes look at their cards, and waits a moment for them. It returns the revision of each ask.
func (d *daemon) askAbroad(ctx context.Context, p patience, among func(lease.BoxID) bool) (asked map[lease.BoxID]int64, err error) {
	asked = map[lease.BoxID]int64{}
	var limit time.Duration
	err = d.inTurn(ctx, func() error {
		boxes := slices.DeleteFunc(d.others(), func(box store.Box) bool {
			return !among(box.ID) || d.silence(box.ID, box.Name) != "" || !hasProbes(box) && len(d.state.Locks[box.ID]) == 0
		})
		// If this fails, so does whatever the caller does next.
		_ = d.write(func(c *store.Change) {
			for _, box := range boxes {
				if d.state.Asked(box.ID) <= d.state.Sights[box.ID].Answers {
					c.Ask(box.ID)
				}
			}
		})
		for _, box := range boxes {
			asked[box.ID], limit = d.state.Asked(box.ID), max(limit, min(p.usual+2*d.state.Sights[box.ID].Slowest, p.abroad))
		}
		return nil
	})
	if err != nil || len(asked) == 0 {
		return asked, err
	}
	return asked, d.await(ctx, limit, func() bool {
		for box, revision := range asked {
			if d.state.Sights[box].Answers < revision && d.outage == nil {
				return false
			}
		}
		return true
	})
}
