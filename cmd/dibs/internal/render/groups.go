package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Groups lists the cards that are well connected, and what each box has to feed them.
func Groups(status protocol.Status, style Style) string {
	t := newTable(noColumn, "BOX", "CARDS", "JOINED BY", "FREE", "NAME", "NUMA NODE", "NEAR CORES")
	for _, group := range status.Groups {
		cards := slices.DeleteFunc(slices.Clone(status.Cards), func(c protocol.Card) bool { return !slices.Contains(group.Cards, c.ID) })
		var indices, nodes, cores []string
		var name string
		free := 0
		for _, c := range cards {
			indices, name = append(indices, strings.TrimPrefix(c.ID, c.Box+"/")), *cmp.Or(c.Name, new(""))
			nodes, cores = append(nodes, c.NUMANode), append(cores, string(c.Cores))
			if c.State == lease.CardFree && !c.Kept {
				free++
			}
		}
		t.add(group.Box, strings.Join(indices, ","), group.JoinedBy, fmt.Sprintf("%d of %d", free, len(cards)), name, distinct(nodes), distinct(cores))
	}
	page := "No cards of one model are known to be close to each other.\n"
	if len(status.Groups) > 0 {
		page = t.render(style)
	}
	page = staleness(status.Stale) + page + "\n"
	for _, box := range status.Boxes {
		page += resources(box)
	}
	return page
}

func distinct(words []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(words))), ",")
}

// resources is empty for a box that counts none.
func resources(box protocol.Box) string {
	total, held := box.Resources.Total, box.Resources.Held
	if total.RAM == 0 {
		return ""
	}
	return Text(fmt.Sprintf("%s: %d of %d cores and %d of %s of RAM are held", box.Name, held.CPUs, total.CPUs, held.RAM, total.RAM)) + "\n"
}
