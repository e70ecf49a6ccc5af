package lease

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// CoreSet lists cores by the system's numbers for them, as in "0-3,6".
type CoreSet string

// List leaves out what it cannot read.
func (c CoreSet) List() (cores []int) {
	for part := range strings.SplitSeq(string(c), ",") {
		from, to, _ := strings.Cut(part, "-")
		first, err := strconv.ParseUint(from, 10, 13)
		last, _ := strconv.ParseUint(cmp.Or(to, from), 10, 13)
		for core := first; err == nil && core <= last; core++ {
			cores = append(cores, int(core))
		}
	}
	return cores
}

func coreSetOf(cores []int) CoreSet {
	slices.Sort(cores)
	var parts []string
	for first, i := 0, 0; i < len(cores); i++ {
		if i+1 < len(cores) && cores[i+1] == cores[i]+1 {
			continue
		}
		part := strconv.Itoa(cores[first])
		if i > first {
			part += "-" + strconv.Itoa(cores[i])
		}
		parts, first = append(parts, part), i+1
	}
	return CoreSet(strings.Join(parts, ","))
}

// pickCores takes so many of those that the fewest holds have. Each card in turn gets one that is near it, while there are any.
// It picks none where the box has too few, or cannot tie a process to its cores.
func (b *board) pickCores(count int, spots []*spot) CoreSet {
	left := b.coreSet.List()
	if count > len(left) {
		return ""
	}
	users := map[int]int{}
	for _, h := range b.holds {
		for _, core := range h.Cores.List() {
			users[core]++
		}
	}
	near := make([]map[int]int, max(1, len(spots)))
	for i, s := range spots {
		near[i] = map[int]int{}
		for _, core := range s.Wiring.Cores.List() {
			near[i][core] = 1
		}
	}
	var picked []int
	for i := range count {
		near := near[i%len(near)]
		core := slices.MinFunc(left, func(a, b int) int { return cmp.Or(users[a]-users[b], near[b]-near[a]) })
		picked, left = append(picked, core), slices.DeleteFunc(left, func(other int) bool { return other == core })
	}
	return coreSetOf(picked)
}
