package gpu

import (
	"context"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// answer is what one call of a tool gave.
type answer struct {
	out string
	err error
}

// readFreshly returns the cards with the time from which their use was read.
// A slow call for details, or one that hangs, outdates what was read before it. The quick calls are then made again, without it.
func (p *Prober) readFreshly(ctx context.Context) (devices []device, partial bool, taken time.Time) {
	p.kept, p.firstUsed = map[string]answer{}, map[lease.CardKey]lease.MiB{}
	for {
		taken, p.detour = time.Now(), 0
		devices, partial = p.pass(ctx)
		if p.detour < lease.ProbeLife/4 || ctx.Err() != nil {
			return devices, partial, taken
		}
	}
}

// ask runs a tool for facts that can change at any moment. Within one probe, a call that has failed is not made again.
func (p *Prober) ask(ctx context.Context, tool string, args ...string) (string, error) {
	return p.call(ctx, false, tool, args)
}

// askOnce runs a tool for details, which serve the whole probe.
func (p *Prober) askOnce(ctx context.Context, tool string, args ...string) (string, error) {
	return p.call(ctx, true, tool, args)
}

func (p *Prober) call(ctx context.Context, once bool, tool string, args []string) (string, error) {
	line := tool + " " + strings.Join(args, " ")
	if a, asked := p.kept[line]; asked {
		return a.out, a.err
	}
	began := time.Now()
	out, err := p.tools.Run(ctx, tool, args...)
	if once || err != nil {
		p.kept[line] = answer{out, err}
		p.detour += time.Since(began)
	}
	return out, err
}
