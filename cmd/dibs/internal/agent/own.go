package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// behindOwn says why a request could be met only after the agent had given up a reservation, which it cannot while it waits. Otherwise it is empty.
// It is not granted that reservation again, because the agent's own helpers may share this server, and each would then use the card.
func (s *session) behindOwn(ctx context.Context, want protocol.Want) string {
	own := s.reservations()
	if len(own) == 0 {
		return ""
	}
	all, err := s.Client.ShortStatus(ctx, 1)
	if err != nil {
		return "" // the request meets the same fault, and words it
	}
	var inTheWay []reservation
	cards := suitable(want, cardsFor(want, all))
	for _, card := range cards {
		if at := slices.IndexFunc(own, func(r reservation) bool { return r.blocks(card, want) }); at >= 0 {
			inTheWay = append(inTheWay, own[at])
		}
	}
	needs := max(want.Count, len(want.Cards), 1)
	if len(inTheWay) == 0 || len(cards) < needs || len(cards)-len(inTheWay) >= needs && !want.All {
		return ""
	}
	return fmt.Sprintf("your own reservation %s has %s, so this would wait for you; go on using that one, extend it, or release it first", inTheWay[0].Hold, lease.CardIDs(inTheWay[0].Cards))
}

// blocks reports whether the reservation is still on a card, and leaves a request of its lane no room there.
func (r reservation) blocks(card protocol.Card, want protocol.Want) bool {
	holds := slices.ContainsFunc(card.Holders, func(h protocol.Holder) bool { return h.Hold == r.Hold && !h.Overdue })
	shares := r.Memory > 0 && want.Memory > 0 && card.MemoryTotalMiB != nil && r.Memory+want.Memory <= *card.MemoryTotalMiB
	return r.lane == want.Lane && holds && !shares
}

// suitable goes by model and size.
func suitable(want protocol.Want, cards []protocol.Card) []protocol.Card {
	request := lease.Request{Memory: want.Memory, Demands: lease.Demands{Model: want.Model, MinMemory: want.MinMemory}}
	return slices.DeleteFunc(cards, func(c protocol.Card) bool {
		slot := lease.Slot{Reading: lease.Reading{Total: c.MemoryTotalMiB}}
		if c.Name != nil {
			slot.Card.Name = *c.Name
		}
		return len(lease.Wanted(request, []lease.Slot{slot})) == 0
	})
}
