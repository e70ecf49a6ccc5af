package report

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

var bestFirst = []protocol.Answer{protocol.Yours, protocol.Free, protocol.CannotDecide, protocol.Taken}

// Check says whether a card is free, or the caller's, and takes nothing.
func (r *Reporter) Check(ctx context.Context, who peer.Peer, c *protocol.Check) (*protocol.Checked, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	checked := &protocol.Checked{Answer: protocol.CannotDecide, Cards: []protocol.Card{}}
	lineage := r.box.Host.Lineage(who.PID)
	var here lease.BoxID
	var prompt host.Host
	mine := func(h lease.Held) bool {
		_, inside := host.Enclosing(prompt, lineage, []lease.Hold{h.Hold})
		if h.Kind == lease.Legacy {
			return false // a line's lane is only its writer's word
		}
		return inside && h.Kind.Kept() && h.Box == here || h.BelongsTo(who.User, here) && h.Lane == who.Lane(c.Lane) && who.CheckLane(h.Request, here, "use") == nil
	}
	// With no card or box named it is about this box, as a run would be: a free card elsewhere is no leave to use one here.
	find := func(v *state.View) (store.Box, error) { return v.FindBox(c.Box, strings.Fields(c.Card)) }
	asked := func(v *state.View, id lease.BoxID) bool {
		box, err := find(v)
		return err == nil && box.ID == id
	}
	return checked, r.Survey(ctx, cards.ForVerdict, asked, func(v *state.View, asks cards.Asks) error {
		box, err := find(v)
		if v.Outage != nil || err != nil {
			return cmp.Or(v.Lost(), err)
		}
		here, prompt = v.Self, v.Host
		if lack := v.Lacks(box.ID, protocol.Demands); lack != nil && c.Demanding() {
			return lack
		}
		catalog, plan := r.engine.Cards.CatalogOf(v, box.ID), v.Plan
		if box.ID != v.Self {
			plan = v.PlanOf(box.ID, state.Question{Asked: asks[box.ID]})
		}
		cards := plan.Cards()
		slots := slotsOf(cards)
		request := lease.Request{Box: v.Self, Target: box.ID, Count: c.Count, Cardless: c.Cardless, Memory: c.Memory, Demands: c.Demands}
		if c.Card != "" {
			wanted, err := catalog.Find(c.Card)
			if err != nil {
				return err
			}
			request.Named = []lease.CardKey{wanted.Key}
			cards = slices.DeleteFunc(cards, func(card lease.CardStatus) bool { return card.Card.Key != wanted.Key })
		}
		reason := lease.CannotFeed(request, v.ResourcesAt(box.ID))
		if !catalog.Partial {
			reason = cmp.Or(lease.CannotMeet(request, slots, lease.Policy{}), reason)
		}
		if reason != "" {
			return protocol.Errorf(protocol.Impossible, "%s", reason)
		}
		answer(checked, request, cards, mine)
		if shortage := plan.Shortage(request); shortage != "" && checked.Answer == protocol.Free {
			checked.Answer, checked.Reason, checked.Cards = protocol.Taken, shortage, []protocol.Card{}
		}
		return nil
	})
}

func slotsOf(cards []lease.CardStatus) (slots []lease.Slot) {
	for _, card := range cards {
		slots = append(slots, card.Slot)
	}
	return slots
}

// answer is the best for which there are enough cards, together with those that have a better one.
func answer(checked *protocol.Checked, r lease.Request, cards []lease.CardStatus, mine func(lease.Held) bool) {
	if r.Cardless {
		checked.Answer = protocol.Free
		return
	}
	if r.All {
		cards = slices.DeleteFunc(cards, func(c lease.CardStatus) bool { return c.Drain.Reason != "" || c.State == lease.CardFault })
	}
	if wanted := lease.Wanted(r, slotsOf(cards)); r.Demanding() || r.Count > 1 {
		cards = slices.DeleteFunc(cards, func(c lease.CardStatus) bool { return !slices.Contains(wanted, c.Card) })
	}
	if r.All && len(cards) == 0 {
		checked.Answer, checked.Reason = protocol.Taken, "no card that would do is in service"
	} else if r.All {
		r.All, r.Count = false, len(cards)
	}
	var enough []lease.CardStatus
	for _, answer := range bestFirst {
		these := slices.DeleteFunc(slices.Clone(cards), func(c lease.CardStatus) bool { return answerFor(c, r.Memory, mine) != answer })
		enough = append(enough, these...)
		if len(these) == 0 || r.Needs() > 1 && lease.Choose(r, slotsOf(enough)) == nil {
			continue
		}
		checked.Answer = answer
		for _, card := range these {
			checked.Cards = append(checked.Cards, describe.Card(card))
		}
		return
	}
}

func answerFor(card lease.CardStatus, memory lease.MiB, mine func(lease.Held) bool) protocol.Answer {
	// A request for about all of a card gets it whole.
	const driver lease.MiB = 1024
	empty := card.State == lease.CardFree && card.Reading.Shareable() && *card.Reading.Used <= driver
	sharing := memory > 0 && card.Reading.Shareable() && (!empty || memory+driver <= *card.Reading.Total)
	switch {
	case card.State == lease.CardFault:
		return protocol.CannotDecide
	case card.State == lease.CardHeld && yours(card.Holders, memory, mine):
		return protocol.Yours
	case sharing && card.Room != nil && *card.Room >= memory:
		return protocol.Free
	case card.State == lease.CardUndecidable:
		return protocol.CannotDecide
	case card.State == lease.CardFree && !card.Kept && !sharing:
		return protocol.Free
	default:
		return protocol.Taken
	}
}

// yours is true of a card that is all mine, or has a large enough share of mine. A hold is mine too if one of mine was granted within it.
func yours(holders []lease.Occupant, memory lease.MiB, mine func(lease.Held) bool) bool {
	var whole, share, others bool
	for _, h := range holders {
		switch {
		case mine(h.Held) || slices.ContainsFunc(holders, func(inner lease.Occupant) bool { return inner.Parent == h.ID && mine(inner.Held) }):
			whole, share = whole || h.Portion == 0, share || h.Portion >= max(memory, 1)
		case h.Portion == 0 || h.Conflict:
			return false
		default:
			others = true
		}
	}
	return share || whole && !others
}
