package lease

import "slices"

// One process cannot use a MIG slice together with a whole GPU, nor two slices of one group.

// mixes reports whether that matters here. A request that names its cards, or wants all, may mean them for several processes.
func (r *Request) mixes(spots []*spot) bool {
	return r.Needs() > 1 && len(r.Named) == 0 && !r.All && slices.ContainsFunc(spots, (*spot).isSlice)
}

// together returns sure, and after them those of spots that go with them: the whole GPUs, or one slice of each group.
// With none sure, it takes slices only if the whole GPUs are too few and the slices are more.
func (r *Request) together(sure, spots []*spot) []*spot {
	if !r.mixes(sure) && !r.mixes(spots) {
		return slices.Concat(sure, spots)
	}
	whole, cut := slices.Clone(sure), slices.Clone(sure)
	for _, s := range spots {
		if !s.isSlice() {
			whole = append(whole, s)
		} else if !slices.ContainsFunc(cut, func(other *spot) bool { return s.Reading.Group != "" && other.Reading.Group == s.Reading.Group }) {
			cut = append(cut, s)
		}
	}
	if len(sure) > 0 && sure[0].isSlice() || len(sure) == 0 && len(whole) < r.Needs() && len(cut) > len(whole) {
		return cut
	}
	return whole
}

func (s *spot) isSlice() bool { return s.Card.Parent != "" }

// eligible leaves out the slices, or the whole GPUs, if those could never be enough for the request.
func (r *Request) eligible(spots []*spot) (kept []*spot) {
	if !r.mixes(spots) {
		return spots
	}
	enough := func(cut bool) bool {
		return len(r.together(nil, slices.DeleteFunc(slices.Clone(spots), func(s *spot) bool { return s.isSlice() != cut }))) >= r.Needs()
	}
	whole, cut := enough(false), enough(true)
	return slices.DeleteFunc(slices.Clone(spots), func(s *spot) bool { return s.isSlice() && !cut || !s.isSlice() && !whole })
}
