package lease

import "slices"

// One process cannot use a MIG slice together with a whole GPU, nor two slices of one group.

// mixes reports whether that matters here. A request that names its cards may mean them for several processes.
func (r *Request) mixes(seats []*seat) bool {
	return r.Needs() > 1 && len(r.Named) == 0 && slices.ContainsFunc(seats, (*seat).isSlice)
}

// together returns sure, and after them those of seats that go with them: the whole GPUs, or one slice of each group.
// With none sure, it takes slices only if the whole GPUs are too few and the slices are more.
func (r *Request) together(sure, seats []*seat) []*seat {
	if !r.mixes(sure) && !r.mixes(seats) {
		return slices.Concat(sure, seats)
	}
	whole, cut := slices.Clone(sure), slices.Clone(sure)
	for _, s := range seats {
		if !s.isSlice() {
			whole = append(whole, s)
		} else if !slices.ContainsFunc(cut, func(other *seat) bool { return s.Reading.Group != "" && other.Reading.Group == s.Reading.Group }) {
			cut = append(cut, s)
		}
	}
	if len(sure) > 0 && sure[0].isSlice() || len(sure) == 0 && len(whole) < r.Needs() && len(cut) > len(whole) {
		return cut
	}
	return whole
}

func (s *seat) isSlice() bool { return s.Card.Parent != "" }

// eligible leaves out the slices, or the whole GPUs, if those could never be enough for the request.
func (r *Request) eligible(seats []*seat) (kept []*seat) {
	if !r.mixes(seats) {
		return seats
	}
	enough := func(cut bool) bool {
		return len(r.together(nil, slices.DeleteFunc(slices.Clone(seats), func(s *seat) bool { return s.isSlice() != cut }))) >= r.Needs()
	}
	whole, cut := enough(false), enough(true)
	return slices.DeleteFunc(slices.Clone(seats), func(s *seat) bool { return s.isSlice() && !cut || !s.isSlice() && !whole })
}
