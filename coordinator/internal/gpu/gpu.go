// Package gpu finds a box's cards and what is using them, by running the
// vendors' tools. A subprocess needs no cgo, and keeps a hung driver out of the coordinator.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/tool"
	"github.com/dibs-gpu/dibs/lease"
)

// Prober probes the cards of one box. It is not safe for concurrent use.
type Prober struct {
	box    lease.BoxID
	name   string
	config config.Config
	tools  *tool.Runner
	// known are the cards that were last seen. They stay, as faults, when their tool fails.
	known []lease.Card
	// kept has the answers that one probe does not ask for twice, by command line. detour is the time that the last pass spent on those.
	kept   map[string]answer
	detour time.Duration
	// firstUsed is the memory that each MIG GPU had in use when this probe first looked.
	firstUsed map[lease.CardKey]lease.MiB
	// lastPass is how long the last probe took to read the cards' use.
	lastPass time.Duration
	// calls are the times that this pass's quick calls took.
	calls []time.Duration

	// began and routine are of the probe in flight.
	began       time.Time
	routine     bool
	loops       loops
	lastDetails keptDetails
	// called are the cards as the last pass without loops saw them.
	called []device
	// Until these times no loop is started, and the cards are asked one by one.
	noLoopsUntil, singlyUntil time.Time
	// plainAMD says that amd-smi is older than its flag -e.
	plainAMD bool
	// wirings are those of the cards in wired. probed says that this is not the first probe.
	wirings map[lease.CardKey]lease.Wiring
	wired   []lease.Card
	probed  bool
}

// NewProber returns a prober for a box on which known were last seen.
func NewProber(box lease.BoxID, name string, known []lease.Card, c config.Config) *Prober {
	return &Prober{box: box, name: name, config: c, known: known, tools: tool.NewRunner(c.ProbeTimeout)}
}

// Result is one probe of the whole box.
type Result struct {
	Slots []lease.Slot
	// Partial says that a tool failed, so there may be more cards.
	Partial bool
	// Notice is set on a box with no tool.
	Notice string
	// Took is how long the probe took, and Call how long its quickest call did. Age is how old its facts were when it began.
	Took, Call, Age time.Duration
}

// Occasion is why a probe is made.
type Occasion int

// A routine probe only keeps one in hand, and nobody waits for it.
const (
	Demand Occasion = iota
	Routine
	RoutineWithWaiters
)

// device is a card as its vendor's tool reports it.
type device struct {
	card        lease.Card
	fault       string
	total, used *lease.MiB
	utilization *int
	pooled      bool
	group       string
	processes   []process
}

type vendor struct {
	vendor lease.Vendor
	tool   string
	probe  func(p *Prober, ctx context.Context) ([]device, error)
}

var vendors = []vendor{
	{lease.NVIDIA, nvidiaTool, (*Prober).probeNVIDIA},
	{lease.AMD, amdTool, (*Prober).probeAMD},
}

// Probe returns within a few probe timeouts, however the tools behave.
// models is the memory that the configured runtime says it uses.
func (p *Prober) Probe(ctx context.Context, models lease.MiB, occasion Occasion) Result {
	if p.config.Cards > 0 {
		return Result{Slots: p.declared(p.config.Cards)}
	}
	p.began, p.routine = time.Now(), occasion != Demand
	var asked <-chan matrix
	if !p.probed {
		p.probed, asked = true, p.askTopology(ctx)
	}
	devices, partial, when := p.readFreshly(ctx)
	if len(devices) == 0 {
		const noTool = "neither nvidia-smi nor amd-smi was found, so this box offers "
		// Whoever restarts the coordinator may lack the variable, and the box must not shrink under its queue.
		if n := len(p.knownOf(lease.Unprobed)); n > 1 {
			return Result{Slots: p.declared(n), Notice: fmt.Sprintf(noTool+"the %d unprobed cards last declared (to change that, set DIBS_CARDS=N, or cards in the config)", n)}
		}
		if name, ok := builtIn(); ok {
			slots := p.declared(1)
			slots[0].Card.Name = name
			return Result{Slots: slots}
		}
		return Result{Slots: p.declared(1), Notice: noTool + "one unprobed card (for more, set DIBS_CARDS=N, or cards in the config)"}
	}

	result := Result{Partial: partial, Took: time.Since(p.began), Age: max(0, p.began.Sub(when.Taken))}
	if len(p.calls) > 0 {
		result.Call = slices.Min(p.calls)
	}
	p.known = nil
	// The runtime's own figure counts only where its processes have none, as in a container or on Windows.
	measuredRuntime := func(proc process) bool { return p.isRuntime(proc) && proc.memory != nil }
	if slices.ContainsFunc(devices, func(d device) bool { return slices.ContainsFunc(d.processes, measuredRuntime) }) {
		models = 0
	}
	for _, d := range devices {
		d.card.Box, d.card.BoxName = p.box, p.name
		reading := p.read(d, models)
		reading.Began, reading.Taken, reading.Lag = when.Began, when.Taken, when.Lag
		result.Slots = append(result.Slots, lease.Slot{Card: d.card, Reading: reading})
		p.known = append(p.known, d.card)
	}
	p.wire(ctx, result.Slots, asked)
	if occasion == RoutineWithWaiters && !slices.ContainsFunc(devices, func(d device) bool { return d.fault != "" }) {
		p.tendLoops(ctx)
	}
	return result
}

// pass reads every vendor's cards once.
func (p *Prober) pass(ctx context.Context) (devices []device, partial bool) {
	for _, v := range vendors {
		found, err := p.probeVendor(ctx, v)
		if err != nil {
			found, partial = p.failed(v, err), true
		}
		// Each vendor counts from 0, so on a mixed box the second one's indices carry its name.
		for i, d := range found {
			if len(devices) > 0 && !strings.HasPrefix(d.card.Index, string(v.vendor)) {
				found[i].card.Index = string(v.vendor) + d.card.Index
			}
		}
		devices = append(devices, found...)
	}
	return withoutBuiltIn(devices), partial
}

// withoutBuiltIn leaves out the small GPU of an AMD processor, where the box has a real card too.
func withoutBuiltIn(devices []device) []device {
	const largestBuiltIn lease.MiB = 2048
	return slices.DeleteFunc(slices.Clone(devices), func(d device) bool {
		return d.card.Vendor == lease.AMD && d.total != nil && *d.total <= largestBuiltIn &&
			slices.ContainsFunc(devices, func(other device) bool {
				return other.total == nil || *other.total >= 2**d.total && *other.total > largestBuiltIn
			})
	})
}

func (p *Prober) probeVendor(ctx context.Context, v vendor) ([]device, error) {
	if _, err := exec.LookPath(v.tool); err != nil {
		if !slices.ContainsFunc(p.knownOf(v.vendor), func(c lease.Card) bool { return c.UUID != "" }) {
			return nil, nil
		}
		// Falling back to one unprobed card would hide the real ones, and whatever runs on them.
		return nil, fmt.Errorf("%s is no longer on the coordinator's PATH; put it back (or, only if its cards have left the box, set DIBS_CARDS), then run dibs stop", v.tool)
	}
	devices, err := v.probe(p, ctx)
	if err == nil && len(devices) == 0 {
		err = errors.New(v.tool + " lists no cards")
	}
	return devices, err
}

func (p *Prober) knownOf(v lease.Vendor) []lease.Card {
	return slices.DeleteFunc(slices.Clone(p.known), func(c lease.Card) bool { return c.Vendor != v })
}

// failed marks a vendor's known cards as faulty. With none known, one stands in so that the fault is seen.
func (p *Prober) failed(v vendor, err error) []device {
	cards := p.knownOf(v.vendor)
	if len(cards) == 0 {
		cards = []lease.Card{unknownCard(v.vendor, 0)}
	}
	return faulty(cards, err)
}

func faulty(cards []lease.Card, err error) []device {
	devices := make([]device, len(cards))
	for i, card := range cards {
		devices[i] = device{card: card, fault: err.Error()}
	}
	return devices
}

func unknownCard(v lease.Vendor, index int) lease.Card {
	return lease.Card{Key: lease.CardKey(fmt.Sprintf("%s-%d", v, index)), Index: strconv.Itoa(index), Vendor: v}
}

func (p *Prober) declared(n int) []lease.Slot {
	slots := make([]lease.Slot, n)
	for i := range slots {
		card := unknownCard(lease.Unprobed, i)
		card.Box, card.BoxName, card.Device = p.box, p.name, card.Index
		slots[i].Card = card
	}
	return slots
}
