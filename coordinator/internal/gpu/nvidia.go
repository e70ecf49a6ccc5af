package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/tool"
	"github.com/dibs-gpu/dibs/lease"
)

// Fields are never quoted, so a name, which may hold a comma, is asked for last.
const (
	nvidiaTool = "nvidia-smi"
	queryGPUs  = "--query-gpu=index,uuid,memory.total,memory.used,pstate,mig.mode.current,utilization.gpu,name"
	queryApps  = "--query-compute-apps=gpu_uuid,pid,used_memory,process_name"
	asCSV      = "--format=csv,noheader,nounits"

	lostCard = "Unable to determine the device handle"
)

var errLostCard = errors.New("a card is lost")

func (p *Prober) probeNVIDIA(ctx context.Context) ([]device, error) {
	devices, err := p.listNVIDIA(ctx)
	if err == nil && !indicesAreCUDAs(devices) {
		for i, d := range devices {
			devices[i].card.Device = cmp.Or(d.card.DeviceUUID, d.card.Device)
		}
	}
	return devices, err
}

// indicesAreCUDAs is false where CUDA may count other GPUs than nvidia-smi does: one is lost or cut into slices, or a container has only some.
func indicesAreCUDAs(devices []device) bool {
	for i, d := range devices {
		if d.fault != "" || d.card.Index != strconv.Itoa(i) {
			return false
		}
	}
	return len(devices) == 1 || slices.Contains([]string{"", "all", "none", "void"}, os.Getenv("NVIDIA_VISIBLE_DEVICES"))
}

func (p *Prober) listNVIDIA(ctx context.Context) (devices []device, err error) {
	// After the query for all has hung, each probe would otherwise wait for that again.
	singly := time.Now().Before(p.singlyUntil)
	if err = fmt.Errorf("%s %w", nvidiaTool, tool.ErrHung); !singly {
		devices, err = p.queryNVIDIA(ctx)
	}
	gpus := 0
	for _, card := range p.knownOf(lease.NVIDIA) {
		gpus = max(gpus, gpuNumber(card)+1)
	}
	if errors.Is(err, errLostCard) || errors.Is(err, tool.ErrHung) && gpus > 1 {
		if each := p.queryEachNVIDIA(ctx, gpus); slices.ContainsFunc(each, func(d device) bool { return d.fault == "" }) {
			if !slices.ContainsFunc(each, func(d device) bool { return d.fault != "" }) {
				p.singlyUntil = time.Time{}
			} else if !singly && errors.Is(err, tool.ErrHung) {
				p.singlyUntil = time.Now().Add(5 * time.Minute)
			}
			return each, nil
		}
	}
	p.singlyUntil = time.Time{}
	return devices, err
}

// queryEachNVIDIA asks card by card, because one broken card can fail the query for all.
func (p *Prober) queryEachNVIDIA(ctx context.Context, known int) []device {
	const mostGPUs, mostHangs = 32, 2
	var all []device
	hangs := 0
	for index := range mostGPUs {
		devices, err := p.queryNVIDIA(ctx, "-i", strconv.Itoa(index))
		if err == nil && len(devices) > 0 && gpuNumber(devices[0].card) == index {
			all = append(all, devices...)
			continue
		}
		if index >= known && !errors.Is(err, errLostCard) {
			break
		}
		if errors.Is(err, tool.ErrHung) {
			if hangs++; hangs == mostHangs {
				return nil
			}
		}
		if err == nil {
			err = fmt.Errorf("%s does not list it", nvidiaTool)
		}
		cards := slices.DeleteFunc(p.knownOf(lease.NVIDIA), func(c lease.Card) bool { return gpuNumber(c) != index })
		if len(cards) == 0 {
			cards = []lease.Card{unknownCard(lease.NVIDIA, index)}
		}
		all = append(all, faulty(cards, err)...)
	}
	return all
}

func gpuNumber(card lease.Card) int {
	index, _, _ := strings.Cut(card.Index, ":")
	n, _ := strconv.Atoi(index)
	return n
}

func (p *Prober) queryNVIDIA(ctx context.Context, only ...string) ([]device, error) {
	smi := func(args ...string) (string, error) {
		out, err := p.ask(ctx, nvidiaTool, append(args, only...)...)
		if at := strings.Index(out, lostCard); at >= 0 {
			err = fmt.Errorf("%w: %s", errLostCard, tool.FirstLine(out[at:]))
		}
		return out, err
	}
	out, err := smi(queryGPUs, asCSV)
	if err != nil {
		return nil, err
	}
	gpus, err := parseGPUs(out)
	if err != nil {
		return nil, err
	}
	if out, err = smi(queryApps, asCSV); err != nil {
		return nil, err
	}
	if err := addApps(gpus, out); err != nil {
		return nil, err
	}

	// -q is slow, so it is run only for what the queries lack: process types, graphics memory and MIG slices.
	// Without it more counts as use, never less.
	var details map[string]detail
	if slices.ContainsFunc(gpus, func(g nvidiaGPU) bool { r := p.read(g.device, 0); return g.mig || len(r.Uses) > 0 || r.Unexplained > 0 }) {
		details = parseDetails(p.details(ctx, gpus, only))
	}
	var list string
	if slices.ContainsFunc(gpus, func(g nvidiaGPU) bool { return g.mig }) {
		// A lost card elsewhere fails -L, which still lists the healthy ones.
		if list, err = p.askOnce(ctx, nvidiaTool, "-L"); err != nil && !strings.Contains(list, lostCard) {
			return nil, err
		}
	}

	var devices []device
	for _, g := range gpus {
		d := details[g.card.UUID]
		g.processes = d.enrich(g.processes)
		if g.mig {
			devices = append(devices, sliceUp(g.device, list, d, p.growth(g.device))...)
		} else {
			devices = append(devices, g.device)
		}
	}
	return devices, nil
}

// growth is the memory that a GPU has gained during this probe. Only -q says which slice has it, and that is not asked twice.
func (p *Prober) growth(d device) lease.MiB {
	if d.used == nil {
		return 0
	}
	if _, seen := p.firstUsed[d.card.Key]; !seen {
		p.firstUsed[d.card.Key] = *d.used
	}
	return max(0, *d.used-p.firstUsed[d.card.Key])
}

type nvidiaGPU struct {
	device
	mig bool
}

// rows splits CSV output into rows of n fields. A line of another shape is an error, unless it is a warning.
func rows(out string, n int) ([][]string, error) {
	var table [][]string
	for line := range strings.Lines(out) {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "WARNING") || strings.HasPrefix(line, "No running") {
			continue
		}
		fields := strings.SplitN(line, ",", n)
		if len(fields) != n {
			return nil, fmt.Errorf("%s said: %s", nvidiaTool, tool.FirstLine(line))
		}
		for i := range fields {
			fields[i] = strings.TrimSpace(fields[i])
		}
		table = append(table, fields)
	}
	return table, nil
}

func parseGPUs(out string) ([]nvidiaGPU, error) {
	table, err := rows(out, 8)
	var gpus []nvidiaGPU
	for _, row := range table {
		index, err := strconv.Atoi(row[0])
		if err != nil {
			return nil, fmt.Errorf("%s said: %s", nvidiaTool, tool.FirstLine(strings.Join(row, ", ")))
		}
		g := nvidiaGPU{mig: row[5] == "Enabled"}
		g.card = unknownCard(lease.NVIDIA, index)
		g.card.Device = g.card.Index
		if uuid := row[1]; !isNonValue(uuid) {
			g.card.Key, g.card.UUID, g.card.DeviceUUID = lease.CardKey(uuid), uuid, uuid
		}
		if !isNonValue(row[7]) {
			g.card.Name = row[7]
		}
		g.total, g.used = parseMiB(row[2]), parseMiB(row[3])
		g.utilization = parsePercent(row[6])
		for _, field := range row {
			if field == "[GPU requires reset]" || field == "[GPU is lost]" {
				g.fault = nvidiaTool + " reports " + field
			}
		}
		gpus = append(gpus, g)
	}
	return gpus, err
}

func addApps(gpus []nvidiaGPU, out string) error {
	table, err := rows(out, 4)
	for _, row := range table {
		pid, _ := strconv.Atoi(row[1])
		placed := slices.ContainsFunc(gpus, func(g nvidiaGPU) bool { return g.card.UUID == row[0] })
		for i := range gpus {
			// A process whose card is not given could be on any.
			if gpus[i].card.UUID == row[0] || !placed && isNonValue(row[0]) {
				gpus[i].processes = append(gpus[i].processes, process{pid: lease.PID(pid), memory: parseMiB(row[2]), command: row[3]})
			}
		}
	}
	return err
}

func isNonValue(field string) bool {
	return field == "" || field == "N/A" || strings.HasPrefix(field, "[")
}

func parsePercent(field string) *int {
	n, err := strconv.Atoi(strings.TrimSuffix(field, " %"))
	if err != nil || n < 0 || n > 100 {
		return nil
	}
	return &n
}

func parseMiB(field string) *lease.MiB {
	n, err := strconv.ParseUint(strings.TrimSuffix(field, " MiB"), 10, 40)
	if err != nil {
		return nil
	}
	return new(lease.MiB(n))
}
