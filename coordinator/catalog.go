package coordinator

import (
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// catalog is one box's cards, for looking up the names that people give. A partial one may lack some.
type catalog struct {
	owner   string
	cards   []lease.Card
	partial bool
}

// find returns the card with this index, ID or UUID.
func (c catalog) find(name string) (lease.Card, error) {
	if i := slices.IndexFunc(c.cards, func(card lease.Card) bool { return card.AnswersTo(strings.TrimSpace(name)) }); i >= 0 {
		return c.cards[i], nil
	}
	if c.partial {
		return lease.Card{}, protocol.Errorf(protocol.Unavailable, "cannot tell whether %s has a card %q, because the probe failed or has not answered", c.owner, name).
			With("to see what is wrong:  dibs doctor")
	}
	failure := protocol.Errorf(protocol.Impossible, "there is no card %q; %s has %s", name, c.owner, lease.CardIDs(c.cards))
	if box, _, qualified := strings.Cut(strings.TrimSpace(name), "/"); qualified && len(c.cards) > 0 && !strings.EqualFold(box, c.cards[0].BoxName) {
		failure = protocol.Errorf(protocol.Impossible, "there is no card %q among %s, and all the cards that a command names must be on one box", name, lease.CardIDs(c.cards))
	}
	return lease.Card{}, failure.With("to see them:  dibs status")
}

func (c catalog) findAll(names []string) (cards []lease.Card, err error) {
	for _, name := range names {
		card, err := c.find(name)
		if err != nil {
			return nil, err
		}
		if slices.Contains(cards, card) {
			return nil, protocol.Errorf(protocol.InvalidRequest, "%s is named twice", card.ID())
		}
		cards = append(cards, card)
	}
	return cards, nil
}
