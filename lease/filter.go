package lease

import (
	"fmt"
	"slices"
)

// wanted returns the cards that could ever serve a request, whoever has them now.
func (r *Request) wanted(spots []*spot) []*spot {
	unwanted := func(s *spot) bool { return !r.accepts(s.Card) || !r.fits(s.Slot) }
	if slices.ContainsFunc(spots, unwanted) {
		spots = slices.DeleteFunc(slices.Clone(spots), unwanted)
	}
	return r.eligible(spots)
}

func (r *Request) accepts(c Card) bool { return len(r.Named) == 0 || slices.Contains(r.Named, c.Key) }

// fits is true of a card of unknown size, which the request would get whole. A card is sold by whole GiB, and reports a little less.
func (r *Request) fits(s Slot) bool {
	return s.Reading.Total == nil || r.Memory <= (*s.Reading.Total+1023)/1024*1024
}

// CannotMeet explains why a box with these cards and this policy could never meet the request. It is empty if the box could.
func CannotMeet(r Request, slots []Slot, policy Policy) string {
	box := "this box"
	if r.Remote() {
		box = "that box"
	}
	var cards []Card
	var spots []*spot
	var accepted, large int
	var largest MiB
	for _, s := range slots {
		if cards = append(cards, s.Card); r.accepts(s.Card) {
			if accepted++; r.fits(s) {
				large, spots = large+1, append(spots, &spot{Slot: s})
			} else {
				largest = max(largest, *s.Reading.Total)
			}
		}
	}
	switch {
	case accepted < len(r.Named):
		return fmt.Sprintf("a card that was asked for is gone; %s has %s", box, CardIDs(cards))
	case accepted < r.Needs():
		return fmt.Sprintf("%d cards were asked for, but %s has %d: %s", r.Needs(), box, len(cards), CardIDs(cards))
	case large < r.Needs():
		return fmt.Sprintf("%s was asked for, but a card of %s that it would need has only %s; ask for less, or for whole cards", r.Memory, box, largest)
	case len(r.eligible(spots)) < r.Needs():
		return fmt.Sprintf("one process cannot use %d of the cards of %s together, because of MIG; ask for one, or for a process on each, name them with --gpu", r.Needs(), box)
	case r.Adopts():
		return "" // it may be using its cards already
	default:
		return policy.forbids(&r, r.Needs())
	}
}
