package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// measurement is one row of the table.
type measurement struct {
	name     string
	rounds   int
	dibsOnly bool
	sample   func(context.Context, tool) (time.Duration, error)
}

func (b bench) measurements() []measurement {
	few := max(1, b.rounds/10)
	return []measurement{
		{name: "hand-off", rounds: b.rounds, sample: func(ctx context.Context, t tool) (time.Duration, error) { return b.relay(ctx, t, (*job).finish) }},
		{name: "uncontended run", rounds: b.rounds, sample: uncontended},
		{name: "kill to next start", rounds: few, sample: func(ctx context.Context, t tool) (time.Duration, error) { return b.relay(ctx, t, (*job).kill) }},
		{name: "first run, new box", rounds: few, dibsOnly: true, sample: b.coldStart},
		{name: "first run, after stop", rounds: few, dibsOnly: true, sample: restart},
	}
}

// compare takes the tools in turn within each round, so that a noisy moment hits them all.
func (m measurement) compare(ctx context.Context, tools []tool) ([]samples, error) {
	if m.dibsOnly {
		tools = tools[:1]
	}
	results := make([]samples, len(tools))
	for range m.rounds {
		for i, t := range tools {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
			took, err := m.sample(ctx, t)
			if cancel(); err != nil {
				return nil, fmt.Errorf("%s, %s: %w", m.name, t.name, err)
			}
			results[i] = append(results[i], took)
		}
	}
	return results, nil
}

type samples []time.Duration

// percentile is by nearest rank.
func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[(len(s)*p+99)/100-1]
}

func (s samples) String() string {
	return fmt.Sprintf("%.1f (%.1f)", s.percentile(50).Seconds()*1000, s.percentile(95).Seconds()*1000)
}

func uncontended(ctx context.Context, t tool) (time.Duration, error) {
	command := t.command(ctx, "true")
	command.Stderr = os.Stderr
	began := time.Now()
	err := command.Run()
	return time.Since(began), err
}

func (b bench) coldStart(ctx context.Context, _ tool) (time.Duration, error) {
	box, err := b.newBox()
	if err != nil {
		return 0, err
	}
	defer box.stop()
	return uncontended(ctx, box)
}

func restart(ctx context.Context, dibs tool) (time.Duration, error) {
	if output, err := dibs.program(ctx, "stop").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: %s", err, output)
	}
	return uncontended(ctx, dibs)
}

// reportIdle watches a coordinator that has done some work, and now has none.
func (b bench) reportIdle(ctx context.Context, what string, dibs tool) error {
	for range b.rounds {
		if _, err := uncontended(ctx, dibs); err != nil {
			return err
		}
	}
	status, err := ask[protocol.Status](ctx, dibs, "status")
	if err != nil {
		return err
	}
	coordinator, err := process.NewProcess(int32(*status.Boxes[0].PID))
	if err != nil {
		return err
	}
	percent, err := coordinator.PercentWithContext(ctx, b.idle)
	if err != nil {
		return err
	}
	memory, err := coordinator.MemoryInfo()
	if err == nil {
		fmt.Printf("idle %s, for %v after %d runs: %.1f MiB resident, %.2f%% of a core\n\n", what, b.idle, b.rounds, float64(memory.RSS)/(1<<20), percent)
	}
	return err
}
