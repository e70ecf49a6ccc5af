package cards

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Stamp has a request arrive at this box now. Boxes' clocks differ, so it never goes before one that this box has already seen.
func (m *Manager) Stamp(tx *state.Tx, r *lease.Request) {
	m.lastOrder = max(m.lastOrder+1, tx.LastOrder+1, time.Now().UnixNano())
	r.Box, r.Since, r.Order = tx.Self, time.Now().UTC(), m.lastOrder
}

// Place stamps a new request's arrival, and resolves its box and cards. It looks at them again before it calls a card unknown.
func (m *Manager) Place(ctx context.Context, r *lease.Request, want protocol.Want) error {
	var settled, renumberable bool
	err := m.box.Do(ctx, func(tx *state.Tx) error {
		m.Stamp(tx, r)
		if tx.Live(r.ID) {
			settled = true
			return nil
		}
		unresolved := m.resolve(tx.View, r, want)
		settled = unresolved == nil && (m.inventory.Probed || r.Remote() || r.Cardless)
		// An idle box is not probed, and an index may have become another card's meanwhile.
		renumberable = len(want.Cards) > 0 && (r.Remote() || !m.declared && time.Since(m.inventory.Taken) > lease.ProbeLife)
		return m.checkCommittable(max(r.Count, len(want.Cards)))
	})
	if err != nil {
		return err
	}
	resolve := func(v *state.View) error { return m.resolve(v, r, want) }
	if !settled {
		_ = m.box.CatchUp(ctx) // what is known without a quorum is enough to wait on
	}
	if !settled || renumberable && !r.Remote() {
		if err := m.Refresh(ctx, m.forPlacing(r.Kind)); err != nil {
			return err
		}
		if err := m.box.Read(ctx, resolve); err != nil {
			return err
		}
	}
	// One who will not wait long must not be refused on old news of the other box's cards.
	if !r.Remote() || want.Wait == nil && !renumberable {
		return nil
	}
	_, err = m.Ask(ctx, ForVerdict, func(_ *state.View, box lease.BoxID) bool { return box == r.Target })
	if err != nil || !renumberable {
		return err
	}
	return m.box.Read(ctx, resolve)
}

// forPlacing is longer for a run, whose client has no time limit.
func (m *Manager) forPlacing(kind lease.Kind) Patience {
	limit := 4 * m.box.Config.ProbeTimeout
	if kind == lease.JobKind {
		limit = min(limit, LongestSurvey)
	}
	return Patience{usual: limit, first: limit, home: limit}
}

// checkCommittable allows for a grant's writing a key for each card. etcd's default is 128 to a transaction.
func (m *Manager) checkCommittable(cards int) error {
	const most = 100
	if cards > most && m.box.Link().Kind() == protocol.ExternalStore {
		return protocol.Errorf(protocol.InvalidRequest, "on an external etcd a request can have at most %d cards", most).
			With("ask for fewer at a time")
	}
	return nil
}

func (m *Manager) resolve(v *state.View, r *lease.Request, want protocol.Want) error {
	box, err := v.FindBox(want.Box, want.Cards)
	if err != nil {
		return err
	}
	if v.Incompatible(box.ID) {
		return protocol.Errorf(protocol.ProtocolMismatch, "%s", v.Silence(box.ID, box.Name)).
			With("install the same version of dibs on both boxes, then:  dibs stop")
	}
	if lack := v.Lacks(box.ID, protocol.Demands); lack != nil && r.Demanding() {
		return lack
	}
	r.Target, r.From = "", ""
	if box.ID != v.Self {
		r.Target, r.From = box.ID, v.Name
	}
	catalog := m.CatalogOf(v, box.ID)
	cards, err := catalog.findAll(want.Cards)
	if err != nil {
		return err
	}
	r.Named = nil
	for _, card := range cards {
		r.Named = append(r.Named, card.Key)
	}
	if reason := m.cannotMeet(v, *r, box.ID); reason != "" {
		return m.refusal(v, *r, reason)
	}
	return nil
}

// cannotMeet says why a box could never meet a request, as far as its cards are known.
func (m *Manager) cannotMeet(v *state.View, r lease.Request, box lease.BoxID) string {
	if m.CatalogOf(v, box).Partial {
		return lease.CannotFeed(r, v.ResourcesAt(box))
	}
	return cmp.Or(lease.CannotMeet(r, m.SlotsOf(v, box), v.PolicyAt(box)), lease.CannotFeed(r, v.ResourcesAt(box)))
}

// refusal points a request with demands to a box that could meet them.
func (m *Manager) refusal(v *state.View, r lease.Request, reason string) error {
	if !r.Demanding() {
		return advice.Impossible(reason)
	}
	for _, box := range v.Others() {
		if box.ID != r.Target && v.Lacks(box.ID, protocol.Demands) == nil && len(box.Cards) > 0 && m.cannotMeet(v, r, box.ID) == "" {
			return protocol.Errorf(protocol.Impossible, "%s", reason).With(fmt.Sprintf("%s could meet it; to run the command there, submit it with --anywhere or --box %[1]s", box.Name))
		}
	}
	return advice.Impossible(reason)
}

// CheckFits refuses another box's job that this box's cards could never meet.
func (m *Manager) CheckFits(v *state.View, r lease.Request) error {
	slots := m.inventory.Slots
	switch reason := m.cannotMeet(v, r, v.Self); {
	case r.Needs() > len(slots) && !m.inventory.Partial && !r.Choosy():
		return protocol.Errorf(protocol.Impossible, "the job needs %d cards, and %s has %d", r.Needs(), v.Name, len(slots))
	case reason != "":
		return protocol.Errorf(protocol.Impossible, "on %s, %s", v.Name, reason)
	}
	return nil
}
