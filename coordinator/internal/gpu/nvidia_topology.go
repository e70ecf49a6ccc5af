package gpu

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/tool"
	"github.com/dibs-gpu/dibs/lease"
)

// matrix is nvidia-smi topo -m, by the GPUs' indices.
type matrix map[int]matrixRow

type matrixRow struct {
	links []lease.Link
	node  string
	cores lease.CoreSet
}

var (
	gpuLabel   = regexp.MustCompile(`^GPU(\d{1,4})$`)
	bondedLink = regexp.MustCompile(`^NV(\d{1,3})$`)
	numberList = regexp.MustCompile(`^\d[-,\d]*$`)
	// Old drivers say SOC for SYS.
	pcieLinks = map[string]lease.Link{"PIX": lease.OneSwitch, "PXB": lease.Switches, "PHB": lease.HostBridge, "NODE": lease.WithinNode, "SYS": lease.AcrossNodes, "SOC": lease.AcrossNodes}
)

// parseTopology goes by what a cell looks like, because the tool doubles its tabs and leaves cells empty.
// A row has its links to the GPUs, then those to network cards, and then its cores and its NUMA node.
func parseTopology(out string) matrix {
	var indices []int
	var table [][]string
	for line := range strings.Lines(out) {
		cells := strings.Split(strings.ReplaceAll(strings.TrimSpace(line), " ", ""), "\t")
		if !slices.Contains(cells, "X") {
			continue
		}
		if label := gpuLabel.FindStringSubmatch(cells[0]); label != nil {
			index, _ := strconv.Atoi(label[1]) // four digits always fit
			indices, table = append(indices, index), append(table, cells[1:])
		}
	}
	t := matrix{}
	for i, cells := range table {
		if len(cells) < len(indices) {
			return nil
		}
		row := matrixRow{links: make([]lease.Link, slices.Max(indices)+1)}
		for column, other := range indices {
			row.links[other] = parseLink(cells[column])
		}
		affinities := slices.DeleteFunc(cells[len(indices):], func(cell string) bool { return parseLink(cell) != lease.UnknownLink })
		if len(affinities) > 0 && numberList.MatchString(affinities[0]) {
			row.cores = lease.CoreSet(affinities[0])
		}
		if node := cmp.Or(affinities[min(1, len(affinities)):]...); numberList.MatchString(node) {
			row.node = node
		}
		t[indices[i]] = row
	}
	return t
}

func parseLink(cell string) lease.Link {
	if bonded := bondedLink.FindStringSubmatch(cell); bonded != nil {
		count, _ := strconv.Atoi(bonded[1]) // three digits always fit
		return lease.NVLink + lease.Link(max(count, 1)-1)
	}
	return pcieLinks[cell]
}

// wiring is that of one of cards. A MIG slice is as near to cores as its GPU, but has no use of its links.
func (t matrix) wiring(card lease.Card, cards []lease.Card) lease.Wiring {
	row, listed := t[gpuNumber(card)]
	if !listed || card.Vendor != lease.NVIDIA {
		return lease.Wiring{}
	}
	w := lease.Wiring{Node: row.node, Cores: row.cores, Links: map[lease.CardKey]lease.Link{}}
	for _, other := range cards {
		whole := card.Parent == "" && other.Parent == "" && other.Vendor == lease.NVIDIA
		if at := gpuNumber(other); whole && at < len(row.links) && row.links[at] != lease.UnknownLink {
			w.Links[other.Key] = row.links[at]
		}
	}
	return w
}

// askTopology runs the tool beside a probe, so that a slow one is not waited for twice. The result is empty if that fails, as it does on Windows.
func (p *Prober) askTopology(ctx context.Context) <-chan matrix {
	answer := make(chan matrix, 1)
	go func() {
		out, err := tool.NewRunner(p.config.ProbeTimeout).Run(ctx, nvidiaTool, "topo", "-m")
		if err != nil {
			out = ""
		}
		answer <- parseTopology(out)
	}()
	return answer
}

// wire gives slots their wiring, which is asked for once for each set of sound cards. asked is a call that is under way, or nil.
func (p *Prober) wire(ctx context.Context, slots []lease.Slot, asked <-chan matrix) {
	sound := !slices.ContainsFunc(slots, func(s lease.Slot) bool { return s.Reading.Fault != "" })
	if cards := p.knownOf(lease.NVIDIA); sound && len(cards) > 0 && !slices.Equal(cards, p.wired) {
		if asked == nil {
			asked = p.askTopology(ctx)
		}
		t := <-asked
		p.wired, p.wirings = cards, map[lease.CardKey]lease.Wiring{}
		for _, card := range cards {
			p.wirings[card.Key] = t.wiring(card, cards)
		}
	}
	for i := range slots {
		slots[i].Wiring = p.wirings[slots[i].Card.Key]
	}
}
