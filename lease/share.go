package lease

import (
	"cmp"
	"slices"
)

// tenant is a hold on a card, together with the holds that were granted within it.
type tenant struct {
	holds []*Held
	// using is what the last probe saw its processes use.
	using MiB
}

func (t tenant) has(id HoldID) bool {
	return id != "" && slices.ContainsFunc(t.holds, func(h *Held) bool { return h.ID == id })
}

// claim is what others must leave to it: what it declared or, once it has gone over that, what it uses.
func (t tenant) claim() MiB { return max(t.holds[0].Portion, t.using) }

// division is how a card's memory is spoken for.
type division struct {
	// divisible says that the card's size is known, and that every holder has a portion of it.
	divisible bool
	tenants   []tenant
	// declared sums the tenants' portions, and claimed their claims.
	declared, claimed MiB

	// unmanaged is all the memory in use that is not known to be a tenant's. It means nothing if unmeasured is set.
	unmanaged  MiB
	unmeasured bool
	// stranger says that some of it is a process's outside dibs. mixed says that some may be a tenant's after all, as it is in a container.
	stranger, mixed bool
}

func (s *spot) division() *division {
	if s.divided != nil {
		return s.divided
	}
	d := &division{divisible: s.Reading.Shareable()}
	tenantOf := func(id HoldID) int { return slices.IndexFunc(d.tenants, func(t tenant) bool { return t.has(id) }) }
	for _, h := range s.holders {
		// A portion of a GPU says nothing about the slices that it is then cut into.
		same := slices.ContainsFunc(h.Cards, func(c Card) bool { return c.Key == s.Card.Key })
		d.divisible = d.divisible && h.Portion > 0 && same && !h.Conflict
		if i := tenantOf(h.Parent); i >= 0 {
			d.tenants[i].holds = append(d.tenants[i].holds, h)
		} else {
			d.tenants = append(d.tenants, tenant{holds: []*Held{h}})
		}
	}

	var managed MiB
	for _, use := range s.Reading.Uses {
		i := tenantOf(use.Hold)
		if i >= 0 && use.Memory != nil {
			d.tenants[i].using += *use.Memory
			managed += *use.Memory
			continue
		}
		d.unmanaged += orZero(use.Memory)
		d.unmeasured = d.unmeasured || use.Memory == nil && s.Reading.Used == nil
		// One that is younger than a tenant may work for it from outside its tree, as a container does.
		stranger := use.Hold == "" && use.User != "" && (len(s.holders) == 0 || use.Since.Before(s.holders[0].Granted))
		d.stranger, d.mixed = d.stranger || stranger, d.mixed || !stranger
	}
	d.unmanaged = max(d.unmanaged, orZero(s.Reading.Used)-managed)
	d.mixed = (d.mixed || s.Reading.Unexplained > 0) && len(d.tenants) > 0
	for _, t := range d.tenants {
		d.declared, d.claimed = d.declared+t.holds[0].Portion, d.claimed+t.claim()
	}
	s.divided = d
	return d
}

// room is the memory that a sharer could have. It is only for a divisible card.
func (s *spot) room(r *Request) MiB {
	d := s.division()
	room := *s.Reading.Total - d.claimed - s.pledged
	switch {
	case r.DespiteBusy:
	case d.unmeasured:
		room = 0
	case r.Adopts():
		// What the process has already is part of what it asks for.
		room -= d.unmanaged - orZero(s.usedBy(r.ID))
	default:
		room -= d.unmanaged
	}
	return max(room, 0)
}

// usedBy returns nil unless the last probe has a figure for each process of the holds, and there is one.
func (s *spot) usedBy(ids ...HoldID) (sum *MiB) {
	for _, use := range s.Reading.Uses {
		if use.Neighbour || !slices.Contains(ids, use.Hold) {
			continue
		} else if use.Memory == nil {
			return nil
		}
		sum = new(orZero(sum) + *use.Memory)
	}
	return sum
}

// family lists a holder and the holds that were granted within it.
func (s *spot) family(h *Held) []HoldID {
	ids := []HoldID{h.ID}
	for _, inner := range s.holders {
		if slices.Contains(ids, inner.Parent) {
			ids = append(ids, inner.ID)
		}
	}
	return ids
}

// mayWork reports whether the last probe saw anything that could be a holder's work. Only another sharer's cannot be.
func (s *spot) mayWork(h *Held) bool {
	if h.Portion == 0 {
		return s.usage.busy() || slices.ContainsFunc(s.Reading.Uses, func(u Use) bool { return u.Hold == h.ID && !u.Neighbour })
	}
	tenants := s.division().tenants
	return s.Reading.Unexplained > 0 || slices.ContainsFunc(s.Reading.Uses, func(u Use) bool {
		return !slices.ContainsFunc(tenants, func(t tenant) bool { return t.has(u.Hold) && !t.has(h.ID) })
	})
}

// shareOf returns the part of a card that a request would have on average, or zero if it would have all of each.
func shareOf(r *Request, spots []*spot) (share float64) {
	divided := false
	for _, s := range spots {
		if portion := s.portion(r); portion > 0 {
			divided, share = true, share+float64(portion)/float64(*s.Reading.Total)
		} else {
			share++
		}
	}
	if !divided {
		return 0
	}
	return share / float64(len(spots))
}

// prefer orders the cards that a request could have.
func prefer(r *Request, spots []*spot) {
	slices.SortStableFunc(spots, func(a, b *spot) int { return cmp.Compare(a.reluctance(r), b.reluctance(r)) })
}
