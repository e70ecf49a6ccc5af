package cards

import (
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Catalog is one box's cards, for looking up the names that people give. A partial one may lack some.
type Catalog struct {
	Owner           string
	Cards, Excluded []lease.Card
	Partial         bool
}

// CatalogOf lists the cards of this box or of another.
func (m *Manager) CatalogOf(v *state.View, box lease.BoxID) Catalog {
	if box == v.Self {
		return Catalog{Owner: "this box", Cards: m.List(v), Excluded: m.inventory.Excluded, Partial: m.inventory.Partial}
	}
	cards, excluded := v.Boxes[box].Cards, v.Boxes[box].Excluded
	return Catalog{Owner: v.NameOf(box), Cards: cards, Excluded: excluded, Partial: len(cards)+len(excluded) == 0 || v.Sights[box].Partial}
}

// FindAll returns the cards of this box that have these names.
func (m *Manager) FindAll(v *state.View, names []string) ([]lease.Card, error) {
	return m.CatalogOf(v, v.Self).findAll(names)
}

// Find returns the card with this index, ID or UUID.
func (c Catalog) Find(name string) (lease.Card, error) {
	if i := slices.IndexFunc(c.Cards, func(card lease.Card) bool { return card.AnswersTo(strings.TrimSpace(name)) }); i >= 0 {
		return c.Cards[i], nil
	}
	if i := slices.IndexFunc(c.Excluded, func(card lease.Card) bool { return card.AnswersTo(strings.TrimSpace(name)) }); i >= 0 {
		return lease.Card{}, protocol.Errorf(protocol.Impossible, "%s is left out by gpu.exclude in its box's config", c.Excluded[i].ID()).With("to see the others:  dibs status")
	}
	if c.Partial {
		return lease.Card{}, protocol.Errorf(protocol.Unavailable, "cannot tell whether %s has a card %q, because the probe failed or has not answered", c.Owner, name).
			With("to see what is wrong:  dibs doctor")
	}
	failure := protocol.Errorf(protocol.Impossible, "there is no card %q; %s has %s", name, c.Owner, lease.CardIDs(c.Cards))
	if box, _, qualified := strings.Cut(strings.TrimSpace(name), "/"); qualified && len(c.Cards) > 0 && !strings.EqualFold(box, c.Cards[0].BoxName) {
		failure = protocol.Errorf(protocol.Impossible, "there is no card %q among %s, and all the cards that a command names must be on one box", name, lease.CardIDs(c.Cards))
	}
	return lease.Card{}, failure.With("to see them:  dibs status")
}

func (c Catalog) findAll(names []string) (cards []lease.Card, err error) {
	for _, name := range names {
		card, err := c.Find(name)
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
