package lease

import (
	"fmt"
	"slices"
)

// wanted returns the cards that could ever serve a request, whoever has them now.
func (r *Request) wanted(spots []*spot) []*spot {
	return r.linkable(r.eligible(r.suited(spots)))
}

// suited returns those that would do one by one.
func (r *Request) suited(spots []*spot) []*spot {
	unsuited := func(s *spot) bool {
		return !r.accepts(s.Card) || !r.allows(s) || !r.fits(s.Slot) || r.All && s.outOfService()
	}
	if slices.ContainsFunc(spots, unsuited) {
		return slices.DeleteFunc(slices.Clone(spots), unsuited)
	}
	return spots
}

// Wanted returns those of a box's cards that could ever serve a request.
func Wanted(r Request, slots []Slot) []Card {
	spots := spotsOf(slots)
	r = r.sized(spots)
	return cardsOf(r.wanted(spots))
}

// sized gives a request for all cards its number on this box.
func (r Request) sized(spots []*spot) Request {
	if r.All {
		r.Count = max(1, len(r.suited(spots)))
	}
	return r
}

func (r *Request) accepts(c Card) bool { return len(r.Named) == 0 || slices.Contains(r.Named, c.Key) }

// allows is true of a faulty card whose size is unknown. It may turn out to do, and is not granted meanwhile.
func (r *Request) allows(s *spot) bool {
	if r.Model != "" && s.name == nil {
		s.name = ModelWords(s.Card.Name)
	}
	large := r.MinMemory == 0 || s.Reading.Size() >= r.MinMemory || s.Reading.Total == nil && s.Reading.Fault != ""
	return large && (r.Model == "" || r.allowsName(s.name))
}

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
	spots := spotsOf(slots)
	r = r.sized(spots)
	var accepted, allowed int
	var largest MiB
	for _, s := range spots {
		if !r.accepts(s.Card) {
			continue
		}
		accepted++
		if !r.allows(s) {
			continue
		}
		allowed++
		if !r.fits(s.Slot) {
			largest = max(largest, *s.Reading.Total)
		}
	}
	choice := Demands{Model: r.Model, MinMemory: r.MinMemory}
	switch suited := r.suited(spots); {
	case accepted < len(r.Named):
		return fmt.Sprintf("a card that was asked for is gone; %s has %s", box, CardIDs(cardsOf(spots)))
	case allowed < len(r.Named):
		return fmt.Sprintf("a card that was named is not of the kind that was asked for (%s); %s has %s", choice.Words(), box, Kinds(slots))
	case allowed < r.Needs() && choice.Choosy():
		return fmt.Sprintf("it needs %s (%s), but %s has %s", countCards(r.Needs()), choice.Words(), box, Kinds(slots))
	case len(slots) == 0 && r.Needs() > 0:
		return box + " offers no card"
	case accepted < r.Needs():
		return fmt.Sprintf("%d cards were asked for, but %s has %d: %s", r.Needs(), box, len(spots), CardIDs(cardsOf(spots)))
	case len(suited) < r.Needs():
		return fmt.Sprintf("%s was asked for, but a card of %s that it would need has only %s; ask for less, or for whole cards", r.Memory, box, largest)
	case len(r.eligible(suited)) < r.Needs():
		return fmt.Sprintf("one process cannot use %d of the cards of %s together, because of MIG; ask for one, or for a process on each, name them with --gpu", r.Needs(), box)
	case len(r.wanted(spots)) < r.Needs():
		return fmt.Sprintf("it needs %d cards that NVLink joins, but of those that would do, %s; %s has %s", r.Needs(), describeNVLink(suited), box, Kinds(slots))
	case r.Adopts():
		return "" // it may be using its cards already
	default:
		return policy.forbids(&r, r.Needs())
	}
}

func describeNVLink(spots []*spot) string {
	largest := slices.MaxFunc(islands(spots, (*spot).nvlinked), func(a, b []*spot) int { return len(a) - len(b) })
	if len(largest) < 2 {
		return "none is known to have a link to another"
	}
	return "the largest such group is " + CardIDs(cardsOf(among(spots, largest)))
}
