package gpu

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/tool"
	"github.com/dibs-gpu/dibs/lease"
)

// While anybody waits, a probe is kept in hand for the next hand-off. Two nvidia-smi that loop serve those probes, and keep the driver awake for the others.

const (
	loopPeriod = 250 * time.Millisecond
	// loopSpan has at least two answers of a loop that keeps time. Nothing marks where a list of processes ends, so all that it has named within the span count.
	loopSpan = 3 * loopPeriod
	// loopIdle is how long the loops outlast their last use, beyond the time of two probes, and loopRest how long they are left alone after they have ended by themselves.
	loopIdle, loopRest = 3 * time.Second, 5 * time.Minute
	detailLife         = time.Minute
)

type loops struct {
	gpus, apps *tool.Loop
	began      time.Time
	life       context.Context
	idle       *time.Timer
}

// tendLoops starts them, or keeps them running.
func (p *Prober) tendLoops(ctx context.Context) {
	l, idle := &p.loops, loopIdle+2*time.Since(p.began)
	if l.life != nil && l.life.Err() == nil {
		_, first := l.gpus.Recent(0)
		if _, second := l.apps.Recent(0); first && second {
			l.idle.Reset(idle)
		} else {
			p.noLoopsUntil = time.Now().Add(loopRest)
		}
		return
	}
	// A slice's memory is in no query.
	cards := p.knownOf(lease.NVIDIA)
	if len(cards) == 0 || slices.ContainsFunc(cards, func(c lease.Card) bool { return c.Parent != "" }) || time.Now().Before(p.noLoopsUntil) {
		return
	}
	life, stop := context.WithCancel(ctx)
	start := func(query string) *tool.Loop {
		return tool.StartLoop(life, loopSpan, nvidiaTool, query, asCSV, "-lms", strconv.Itoa(int(loopPeriod.Milliseconds())))
	}
	*l = loops{gpus: start(queryGPUs), apps: start(queryApps), began: time.Now(), life: life, idle: time.AfterFunc(idle, stop)}
}

// passByLoops is pass on what the loops have printed, and says from when that is. It returns no cards if the loops will not do.
func (p *Prober) passByLoops(ctx context.Context) (devices []device, partial bool, taken time.Time) {
	gpus, apps, taken, ok := p.loops.answers(len(p.knownOf(lease.NVIDIA)))
	if !ok || !p.routine {
		return nil, false, taken
	}
	for query, out := range map[string]string{queryGPUs: gpus, queryApps: apps} {
		p.kept[lineOf(nvidiaTool, query, asCSV)] = answer{out: out}
		defer delete(p.kept, lineOf(nvidiaTool, query, asCSV))
	}
	devices, partial = p.pass(ctx)
	// A loop that hangs prints as little as one that sees no process. But every process has memory.
	const smallestProcess lease.MiB = 64
	explained := func(now, then device) bool {
		return now.used != nil && now.unlisted() < then.unlisted()+smallestProcess
	}
	if !slices.EqualFunc(devices, p.called, explained) {
		return nil, false, taken
	}
	return devices, partial, taken
}

// unlisted is the memory in use beyond that of the listed processes.
func (d device) unlisted() lease.MiB {
	memory := orZero(d.used)
	for _, proc := range d.processes {
		memory -= orZero(proc.memory)
	}
	return max(memory, 0)
}

// answers returns what the two queries would print, and the time that no fact in them is older than. ok is false unless the loops keep time.
func (l loops) answers(cards int) (gpus, apps string, taken time.Time, ok bool) {
	if l.life == nil || time.Since(l.began) < loopSpan {
		return "", "", taken, false
	}
	gpuLines, first := l.gpus.Recent(loopSpan)
	appLines, second := l.apps.Recent(loopSpan)
	latest := lastOfEach(gpuLines, 2)
	if !first || !second || len(latest) != cards || len(gpuLines) < 2*cards {
		return "", "", taken, false
	}
	// Output that comes in bursts has waited in a buffer. One that keeps time was read after the answer before it came.
	before, last := gpuLines[len(gpuLines)-cards-1], gpuLines[len(gpuLines)-1]
	if last.At.Sub(before.At) < loopPeriod/2 {
		return "", "", taken, false
	}
	return strings.Join(latest, "\n"), strings.Join(lastOfEach(appLines, 2), "\n"), before.At, true
}

// lastOfEach keeps the last of the lines that agree in their first fields, in the place of the first.
func lastOfEach(lines []tool.Line, fields int) (kept []string) {
	places := map[string]int{}
	for _, line := range lines {
		parts := strings.Split(line.Text, ",")
		if len(parts) <= fields && (strings.TrimSpace(line.Text) == "" || strings.HasPrefix(line.Text, "WARNING") || strings.HasPrefix(line.Text, "No running")) {
			continue
		}
		key := strings.Join(parts[:min(fields, len(parts))], ",")
		if place, seen := places[key]; seen {
			kept[place] = line.Text
		} else {
			places[key], kept = len(kept), append(kept, line.Text)
		}
	}
	return kept
}

// keptDetails is an answer of -q, with the outline of the use that it was asked about.
type keptDetails struct {
	outline, out string
	asked        time.Time
}

// details runs -q. A routine probe, or one of a slow box, takes the last answer while the processes are the same and the memory about so.
func (p *Prober) details(ctx context.Context, gpus []nvidiaGPU, only []string) string {
	var outline strings.Builder
	reusable := p.routine || p.lastPass > lease.ProbeLife
	for _, g := range gpus {
		reusable = reusable && !g.mig && g.used != nil
		for _, proc := range g.processes {
			fmt.Fprintln(&outline, proc.pid, proc.command)
		}
		fmt.Fprintln(&outline, g.card.Key, g.unlisted()/256)
	}
	if last := p.lastDetails; reusable && last.outline == outline.String() && time.Since(last.asked) < detailLife+10*p.lastPass {
		return last.out
	}
	out, err := p.askOnce(ctx, nvidiaTool, append([]string{"-q"}, only...)...)
	// A second pass gets the first one's answer, which is not about this outline.
	if err == nil && !p.lastDetails.asked.After(p.began) {
		p.lastDetails = keptDetails{outline.String(), out, time.Now()}
	}
	return out
}

func orZero(m *lease.MiB) lease.MiB {
	if m == nil {
		return 0
	}
	return *m
}
