//go:build unix

package gpu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/gpu"
	"github.com/dibs-gpu/dibs/lease"
)

// topo takes a bar for a tab.
func topo(text string) reply {
	return reply{"nvidia-smi", "'topo -m'", prints(strings.ReplaceAll(text, "|", "\t"))}
}

func idleCards(indices ...int) reply {
	var rows []string
	for _, i := range indices {
		rows = append(rows, fmt.Sprintf("%d, GPU-%[1]d, 24564, 3, P8, [N/A], [N/A], RTX 4090", i))
	}
	return gpus(strings.Join(rows, "\n"))
}

// wiring gives each card's links to all, its cores and its NUMA node, as in "- NV2/0-7/0".
func wiring(result gpu.Result) string {
	var cards []string
	for _, slot := range result.Slots {
		var links []string
		for _, other := range result.Slots {
			if link := slot.Wiring.Links[other.Card.Key]; link >= lease.NVLink {
				links = append(links, fmt.Sprint("NV", int(link-lease.NVLink)+1))
			} else {
				links = append(links, []string{"-", "SYS", "NODE", "PHB", "PXB", "PIX"}[link])
			}
		}
		cards = append(cards, fmt.Sprintf("%s/%s/%s%s", strings.Join(links, " "), slot.Wiring.Cores, slot.Wiring.Node, slot.Reading.Fault))
	}
	return strings.Join(cards, "; ")
}

func TestTopologyIsReadInEveryShape(t *testing.T) {
	const (
		legend = "\n\nLegend:\n\n  X    = Self\n  SYS  = Across NUMA nodes\n  NV#  = A bonded set of # NVLinks\n\nNIC Legend:\n\n  NIC0: mlx5_0"
		pair   = "|\x1b[4mGPU0|GPU1|CPU Affinity|NUMA Affinity|GPU NUMA ID\x1b[0m\nGPU0| X |NV12|0-7,16-23|0||N/A\nGPU1|NV12| X |8-15|1||N/A" + legend
		read   = "- NV12/0-7,16-23/0; NV12 -/8-15/1"
		none   = "- -//; - -//"
	)
	two := idleCards(0, 1)
	for name, c := range map[string]struct {
		want    string
		replies []reply
	}{
		"escape codes and doubled tabs": {read, []reply{two, topo(pair)}},
		"CRLF":                          {read, []reply{two, topo(strings.ReplaceAll(pair, "\n", "\r\n"))}},
		"a warning first":               {read, []reply{two, topo("WARNING: infoROM is corrupted\n" + pair)}},
		"one trailing column":           {"- PHB/6,14,22/; PHB -/0-19/", []reply{two, topo("|GPU0|GPU1|CPU Affinity\nGPU0| X |PHB|6,14,22\nGPU1|PHB| X |0-19" + legend)}},
		"two trailing columns":          {"- PXB/0-19/0-1; PXB -/0-19/", []reply{two, topo("|GPU0|GPU1|CPU Affinity|NUMA Affinity\nGPU0| X |PXB|0-19||0-1\nGPU1|PXB| X |0-19||N/A")}},
		"NICs": {"- PIX/0-7/0; PIX -/8-15/1", []reply{two, topo("|GPU0|GPU1|NIC0|NIC1|CPU Affinity|NUMA Affinity|GPU NUMA ID\n" +
			"GPU0| X |PIX|PXB|SYS|0-7|0||N/A\nGPU1|PIX| X |SYS|NODE|8-15|1||N/A\nNIC0|PXB|SYS| X |SYS||||\nNIC1|SYS|NODE|SYS| X ||||" + legend)}},
		"mlx5":               {"- NV1/0-7/; NV1 -/0-7/", []reply{two, topo("|GPU0|GPU1|mlx5_0|CPU Affinity\nGPU0| X |NV1|PIX|0-7\nGPU1|NV1| X |PHB|0-7\nmlx5_0|PIX|PHB| X |")}},
		"N/A":                {"- NODE//; NODE -//1", []reply{two, topo("|GPU0|GPU1|CPU Affinity|NUMA Affinity|GPU NUMA ID\nGPU0| X |NODE|N/A|N/A||N/A\nGPU1|NODE| X |N/A|1||N/A")}},
		"empty cells":        {"- SYS//; SYS -/0-3/", []reply{two, topo("|GPU0|GPU1|CPU Affinity|NUMA Affinity|GPU NUMA ID\nGPU0| X |SYS||||N/A\nGPU1|SYS| X |0-3|||N/A")}},
		"a node, no cores":   {"- SYS//0; SYS -//1", []reply{two, topo("|GPU0|GPU1|CPU Affinity|NUMA Affinity|GPU NUMA ID\nGPU0| X |SYS||0||N/A\nGPU1|SYS| X ||1||N/A")}},
		"a GPU's own node":   {"- NV18/0-71/0; NV18 -/72-143/1", []reply{two, topo("|GPU0|GPU1|CPU Affinity|NUMA Affinity|GPU NUMA ID\nGPU0| X |NV18|0-71|0||2\nGPU1|NV18| X |72-143|1||10")}},
		"gaps in indices":    {"- NV2/0/; NV2 -/1/", []reply{idleCards(2, 5), topo("|GPU2|GPU5|CPU Affinity\nGPU2| X |NV2|0\nGPU5|NV2| X |1")}},
		"a card with no row": {"- -/0-7/; - -//", []reply{two, topo("|GPU0|CPU Affinity\nGPU0| X |0-7")}},
		"cut short":          {none, []reply{two, topo("|GPU0|GPU1|CPU Affinity\nGPU0| X \nGPU1|NV2| X |1")}},
		"exit 255":           {none, []reply{two, {"nvidia-smi", "topo*", topo(pair).code + "\nexit 255"}}},
		"a hang":             {none, []reply{two, {"nvidia-smi", "topo*", "exec sleep 600"}}},
		"MIG": {"- - -/0-7,16-23/0; - - -/0-7,16-23/0; - - -/8-15/1", []reply{
			gpus("0, GPU-a, 81559, 26, P0, Enabled, [N/A], H100\n1, GPU-b, 81559, 3, P0, Disabled, [N/A], H100"), topo(pair),
			{"nvidia-smi", "-L", prints("GPU 0: H100 (UUID: GPU-a)\n  MIG 1g.10gb Device 0: (UUID: MIG-x)\n  MIG 1g.10gb Device 1: (UUID: MIG-y)")},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			install(t, c.replies...)
			if got := wiring(gpu.NewProber("box", "atlas", nil, config.Config{ProbeTimeout: time.Second}).Probe(t.Context(), 0, gpu.Demand)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestTopologyOfSixteenCards(t *testing.T) {
	var indices []int
	var header, rows string
	var want []string
	for i := range 16 {
		links := strings.Fields(strings.Repeat("SYS ", 16))
		links[i], links[(i+8)%16] = "-", "NV6"
		indices, header = append(indices, i), fmt.Sprint(header, "|GPU", i)
		rows += fmt.Sprintf("\nGPU%d|%s|%[1]d|%[3]d", i, strings.Replace(strings.Join(links, "|"), "-", " X ", 1), i/4)
		want = append(want, fmt.Sprintf("%s/%d/%d", strings.Join(links, " "), i, i/4))
	}
	install(t, idleCards(indices...), topo(header+"|CPU Affinity|NUMA Affinity"+rows))
	if got := wiring(gpu.NewProber("box", "atlas", nil, config.Config{ProbeTimeout: time.Minute}).Probe(t.Context(), 0, gpu.Demand)); got != strings.Join(want, "; ") {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTopologyIsAskedAgainOnlyWhenTheCardsChange(t *testing.T) {
	calls := filepath.Join(t.TempDir(), "calls")
	counted := topo("|GPU0|GPU1\nGPU0| X |NV2\nGPU1|NV2| X ")
	counted.code = "echo >>" + calls + "\n" + counted.code
	prober := gpu.NewProber("box", "atlas", nil, config.Config{ProbeTimeout: time.Minute})
	for i, step := range []struct {
		cards reply
		calls int
		want  string
	}{
		{idleCards(0), 1, "-//"}, {idleCards(0), 1, "-//"}, {idleCards(0, 1), 2, "- NV2//; NV2 -//"},
		{reply{"nvidia-smi", "--query-gpu=*", "exit 9"}, 2, "- NV2//"}, {idleCards(0, 1), 2, "- NV2//; NV2 -//"},
	} {
		install(t, step.cards, counted)
		got := wiring(prober.Probe(t.Context(), 0, gpu.Demand))
		if lines, _ := os.ReadFile(calls); len(lines) != step.calls || !strings.HasPrefix(got, step.want) {
			t.Fatalf("probe %d gives %q after %d calls, want %q after %d", i, got, len(lines), step.want, step.calls)
		}
	}
}
