package holds

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// nest deals with a request made from inside a hold, which would otherwise wait for itself.
// It returns a grant if the caller needs no hold of its own.
func (m *Manager) nest(tx *state.Tx, r *lease.Request, lineage []lease.Process) (*protocol.Grant, error) {
	if err := checkBesideDriver(tx.View, r, lineage); err != nil {
		return nil, err
	}
	// A hold with no card has none to lend, and none that anybody waits for. So what is inside it queues for its own.
	apart := func(h lease.Hold) bool {
		return len(h.Cards) == 0 && (!r.Cardless || h.Resources == lease.Resources{} && r.Resources != h.Resources)
	}
	outer, inside := host.Enclosing(tx.Host, lineage, slices.DeleteFunc(tx.OwnHolds(), apart))
	// A shell that holds a card for itself can still start a run that takes another.
	if marked, ok := tx.Claims[r.Within]; ok && !apart(marked) && (!inside || !outer.Kind.Kept()) {
		outer, inside = marked, false
	} else if !inside {
		r.Within = ""
		return nil, nil
	}
	r.Within = outer.ID
	if !outer.Kind.Kept() || !inside && !outer.BelongsTo(r.User, tx.Self) {
		return nil, nil
	}
	if more := r.Beyond(outer.Resources); more != (lease.Resources{}) {
		return nil, protocol.Errorf(protocol.Impossible, "this command is inside hold %s, which lacks %s for it, and waiting for more could deadlock", outer.ID, more.Amounts()).
			With("ask for them in the outer command:  dibs run --cpus N --ram SIZE -- ...")
	}
	if r.Cardless && inside {
		return &protocol.Grant{Hold: outer.ID, Cards: []lease.Card{}, Nested: true}, nil
	} else if r.Cardless {
		return nil, nil
	}
	if err := m.checkFits(tx.View, r, outer); err != nil || !inside || r.Kind != lease.Run {
		return nil, err
	}
	run := innerRun{id: r.ID, keeper: r.Holder, lineage: lineage}
	cards := m.deal(tx, r, outer, run)
	run.cards = keysOf(cards)
	return &protocol.Grant{Hold: outer.ID, Cards: cards, Memory: outer.Portion, Nested: true, Remote: outer.Granter() != tx.Self, Notice: m.enter(tx, outer, run)}, nil
}

// checkBesideDriver refuses a request for a card that needs some of what the hold around it has, where that has no card.
func checkBesideDriver(v *state.View, r *lease.Request, lineage []lease.Process) error {
	if r.Resources == (lease.Resources{}) || r.Cardless || r.Remote() {
		return nil
	}
	outer, inside := host.Enclosing(v.Host, lineage, v.OwnHolds())
	if !inside || len(outer.Cards) > 0 || r.FitBeside(outer.Resources, v.ResourcesAt(v.Self)) {
		return nil
	}
	return protocol.Errorf(protocol.Impossible, "this command is inside hold %s, which has %s, and the box has too little left for %s", outer.ID, outer.Amounts(), r.Amounts()).
		With("leave --cpus and --ram out of the outer command")
}

// pick returns those of a hold's cards that a request inside it would take, or nil if they would not do.
func (m *Manager) pick(v *state.View, r lease.Request, cards []lease.Card) []lease.Card {
	if !r.Choosy() && !r.All {
		return r.Pick(cards)
	}
	all := m.Cards.SlotsOf(v, r.Granter())
	var slots []lease.Slot
	for _, card := range cards {
		if at := slices.IndexFunc(all, func(s lease.Slot) bool { return s.Card.Key == card.Key }); at >= 0 {
			slots = append(slots, all[at])
			slots[len(slots)-1].Card = card
		}
	}
	return lease.Choose(r, slots)
}

func (m *Manager) checkFits(v *state.View, r *lease.Request, outer lease.Hold) error {
	switch {
	case outer.Granter() != r.Granter():
		return protocol.Errorf(protocol.Impossible, "this command is inside hold %s, which has %s, and waiting for a card of another box could deadlock", outer.ID, lease.CardIDs(outer.Cards)).
			With("to use the outer hold, give the same --box", "to have cards of two boxes, first take one of them with:  dibs reserve")
	case r.Pick(outer.Cards) == nil:
		return protocol.Errorf(protocol.Impossible, "this command is inside hold %s, which has only %s, and waiting for more could deadlock", outer.ID, lease.CardIDs(outer.Cards)).
			With("ask for all the cards in the outer command:  dibs run --gpus N -- ...")
	case m.pick(v, *r, outer.Cards) == nil:
		return protocol.Errorf(protocol.Impossible, "this command is inside hold %s, whose cards (%s) are not what it asks for (%s), and waiting for others could deadlock", outer.ID, lease.CardIDs(outer.Cards), r.Words()).
			With("choose the cards in the outer command")
	case outer.Portion > 0 && r.Memory > outer.Portion:
		return protocol.Errorf(protocol.Impossible, "this command is inside hold %s, which has only %s of each card, and waiting for more could deadlock", outer.ID, outer.Portion).
			With("ask for all the memory in the outer command:  dibs run --mem SIZE -- ...")
	}
	return nil
}

// deal picks an inner run's cards. Runs that ask for a number get the outer cards in turn, those that no other has first.
func (m *Manager) deal(tx *state.Tx, r *lease.Request, outer lease.Hold, run innerRun) []lease.Card {
	w := m.watches[outer.ID]
	switch {
	case r.Count == 0 && len(r.Named) == 0 && !r.Choosy():
		return outer.Cards
	case r.Count == 0 && len(r.Named) == 0:
		all := *r
		all.All = true
		return m.pick(tx.View, all, outer.Cards)
	case r.Count == 0 || w == nil:
		return m.pick(tx.View, *r, outer.Cards)
	}
	others := m.innerRuns(tx, outer)
	var vacant, used []lease.Card
	for _, card := range slices.Concat(outer.Cards[w.dealt:], outer.Cards[:w.dealt]) {
		run.cards = []lease.CardKey{card.Key}
		if slices.ContainsFunc(others, run.crowds) {
			used = append(used, card)
		} else {
			vacant = append(vacant, card)
		}
	}
	cards := m.pick(tx.View, *r, vacant)
	if cards == nil {
		cards = m.pick(tx.View, *r, append(vacant, used...))
	}
	w.dealt = (slices.Index(outer.Cards, cards[len(cards)-1]) + 1) % len(outer.Cards)
	return cards
}

// innerRun uses cards of the run or job around it.
type innerRun struct {
	id     lease.HoldID
	keeper lease.Process
	// lineage has its ancestors, among which may be other inner runs' keepers.
	lineage []lease.Process
	cards   []lease.CardKey
}

func innerRunOf(v *state.View, h lease.Hold) innerRun {
	return innerRun{id: h.ID, keeper: h.Holder, lineage: v.Host.Lineage(h.Holder.PID), cards: keysOf(h.Cards)}
}

func keysOf(cards []lease.Card) (keys []lease.CardKey) {
	for _, card := range cards {
		keys = append(keys, card.Key)
	}
	return keys
}

// crowds reports whether two runs have a card in common, and neither is inside the other.
func (r innerRun) crowds(other innerRun) bool {
	common := slices.ContainsFunc(r.cards, func(key lease.CardKey) bool { return slices.Contains(other.cards, key) })
	return common && r.id != other.id && !slices.Contains(r.lineage, other.keeper) && !slices.Contains(other.lineage, r.keeper)
}

// innerRuns lists those that have not ended. One that only has the outer hold's variable, and is not in its tree, has a hold of its own.
func (m *Manager) innerRuns(tx *state.Tx, outer lease.Hold) (runs []innerRun) {
	if w := m.watches[outer.ID]; w != nil {
		maps.DeleteFunc(w.inner, func(_ lease.HoldID, run innerRun) bool { return tx.Host.Judge(run.keeper).Verdict == lease.Dead })
		runs = slices.Collect(maps.Values(w.inner))
	}
	for _, h := range tx.Claims {
		if h.Parent == outer.ID && h.Box == tx.Self && !h.Timed() {
			runs = append(runs, innerRunOf(tx.View, h))
		}
	}
	return runs
}

// enter notes an inner run, and tells those that it crowds. It returns what to tell that run itself, if anything.
func (m *Manager) enter(tx *state.Tx, outer lease.Hold, run innerRun) (notice string) {
	for _, other := range m.innerRuns(tx, outer) {
		if run.crowds(other) {
			notice = crowding(outer)
			m.tellInner(other.id, notice)
		}
	}
	if w := m.watches[outer.ID]; w != nil && !tx.Live(run.id) {
		w.inner[run.id] = run
	}
	return notice
}

// enterHold is enter for a hold that may have been granted inside a run or a job.
func (m *Manager) enterHold(tx *state.Tx, h lease.Hold) (notice string) {
	outer := tx.Claims[h.Parent]
	switch {
	case !outer.Kind.Kept() || h.Box != tx.Self:
		return ""
	case !h.Timed():
		return m.enter(tx, outer, innerRunOf(tx.View, h))
	}
	for _, other := range tx.Claims {
		if other.Parent == outer.ID && other.ID != h.ID && other.Timed() && slices.ContainsFunc(h.Cards, other.Covers) {
			return fmt.Sprintf("this reservation shares a card with reservation %s, because both are inside hold %s, which has only %s; for a card of its own, reserve from outside that hold",
				other.ID, outer.ID, lease.CardIDs(outer.Cards))
		}
	}
	return ""
}

func crowding(outer lease.Hold) string {
	return fmt.Sprintf("this run shares a card with another, because both are inside hold %s, which has only %s, and inner runs do not take turns; "+
		"run them one after another, dibs submit each from outside that hold, or give the outer command --gpus N and at most N inner runs --gpus 1 each", outer.ID, lease.CardIDs(outer.Cards))
}
