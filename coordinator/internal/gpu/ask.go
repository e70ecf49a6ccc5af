package gpu

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// answer is what one call of a tool gave.
type answer struct {
	out string
	err error
}

// readFreshly returns the cards, and a reading that has only the times.
// A slow call for details, or one that hangs, outdates what was read before it. The quick calls are then made again, without it.
func (p *Prober) readFreshly(ctx context.Context) (devices []device, partial bool, when lease.Reading) {
	p.kept, p.firstUsed = map[string]answer{}, map[lease.CardKey]lease.MiB{}
	for when.Began = p.began; ; {
		when.Taken, p.detour, p.calls = time.Now(), 0, nil
		var taken time.Time
		if devices, partial, taken = p.passByLoops(ctx); devices != nil {
			when.Began, when.Taken = p.began.Add(-loopSpan), taken
		} else {
			devices, partial = p.pass(ctx)
			p.called = devices
		}
		if p.detour < lease.ProbeLife/4 || ctx.Err() != nil {
			break
		}
	}
	if len(p.calls) > 0 {
		// One slow call is a stall. A tool is slow if all its calls are, or two probes in a row.
		took, usual := time.Since(when.Taken), p.lastPass
		if len(p.calls) > 1 {
			usual = max(usual, slices.Min(p.calls)*time.Duration(len(p.calls)))
		}
		when.Lag, p.lastPass = min(took, usual), took
	}
	return devices, partial, when
}

func lineOf(command ...string) string { return strings.Join(command, " ") }

// ask runs a tool for facts that can change at any moment. Within one probe, a call that has failed is not made again.
func (p *Prober) ask(ctx context.Context, tool string, args ...string) (string, error) {
	return p.call(ctx, false, tool, args)
}

// askOnce runs a tool for details, which serve the whole probe.
func (p *Prober) askOnce(ctx context.Context, tool string, args ...string) (string, error) {
	return p.call(ctx, true, tool, args)
}

func (p *Prober) call(ctx context.Context, once bool, tool string, args []string) (string, error) {
	line := lineOf(tool, lineOf(args...))
	if a, asked := p.kept[line]; asked {
		return a.out, a.err
	}
	// A call may have to wake every GPU that it asks about, at up to 3 s each.
	timeout := p.config.ProbeTimeout
	if slices.Contains(args, "-i") {
		timeout = min(timeout, max(8*time.Second, timeout/4))
	}
	began := time.Now()
	out, err := p.tools.RunWithin(ctx, timeout, tool, args...)
	if once || err != nil {
		p.kept[line] = answer{out, err}
		p.detour += time.Since(began)
	} else {
		p.calls = append(p.calls, time.Since(began))
	}
	return out, err
}
