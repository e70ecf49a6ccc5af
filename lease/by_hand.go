package lease

import "slices"

// A lane's runs and jobs use its timed reservation. Its owner may be working there by hand, though,
// and a request that lacks the reservation's id was made somewhere else, perhaps without a thought of that.

// workByHand lists the wanted cards of such a request's reservations on which a probe has seen work by hand, and those that a new probe must look at first.
func (b *board) workByHand(w *Waiter, wanted []*seat) (worked, unseen []*seat) {
	if outer := b.hold(w.Within); !w.Kind.Kept() || outer != nil && !outer.Timed() {
		return nil, nil
	}
	for _, h := range b.holds {
		if !h.Timed() || h.ID == w.Within || !b.related(w, h) {
			continue
		}
		for _, s := range b.under(h.Hold) {
			switch {
			case s.Card.Vendor == Unprobed, s.usage.fault != "", !slices.Contains(wanted, s):
			case s.workedByHand(h):
				worked = append(worked, s)
			case s.vacantFor(h) && (s.usage.stale || w.follows(s.Reading.Began, b.now)):
				unseen = append(unseen, s)
			}
		}
	}
	return worked, unseen
}

// workedByHand reports whether the last probe saw work in a reservation that is no run's or job's.
func (s *seat) workedByHand(h *Held) bool {
	byHand := func(use Use) bool {
		switch {
		case use.Neighbour:
			return false
		case use.Hold == h.ID:
			return true
		case h.Portion > 0:
			// A share may have been granted beside other people's processes.
			return use.Hold == "" && use.User == h.User.Name
		default:
			// In a container, a run's own processes are put down to nobody.
			return use.Hold == "" && (use.User != "" || s.vacantFor(h))
		}
	}
	return slices.ContainsFunc(s.usage.uses, byHand) || s.usage.unexplained > 0 && len(s.holders) == 1
}

// offerAround looks for cards without those that are worked on. It fails unless they can be had now, or after a probe.
func (b *board) offerAround(w *Waiter, wanted, worked []*seat) (offer, bool) {
	rest := slices.DeleteFunc(slices.Clone(wanted), func(s *seat) bool { return slices.Contains(worked, s) })
	// A card that is busy with somebody else's work would be no better.
	careful := *w
	careful.DespiteBusy = false
	o, _ := b.offerOwn(&careful, rest)
	if o.granted == nil && o.cause != Probing {
		o = b.offerBesideOwn(&careful, rest)
	}
	return o, (o.granted != nil || o.cause == Probing) && b.quota.allows(w, w.Needs()-o.own)
}
