package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

const crowd = 16

func (b bench) handOff() measurement {
	return measurement{"hand-off", b.rounds, func(ctx context.Context, t tool) (time.Duration, error) { return b.relay(ctx, t, (*job).finish) }}
}

func (b bench) uncontended() measurement { return measurement{"uncontended run", b.rounds, runTrue} }

func (b bench) few() int { return max(1, b.rounds/10) }

func runTrue(ctx context.Context, t tool) (time.Duration, error) {
	began := time.Now()
	err := t.run(ctx, "true")
	return time.Since(began), err
}

func contend(ctx context.Context, t tool) (time.Duration, error) {
	began, failures := time.Now(), make([]error, crowd)
	var all sync.WaitGroup
	for i := range failures {
		all.Go(func() { failures[i] = t.run(ctx, "sleep", "0.02") })
	}
	all.Wait()
	return time.Since(began), errors.Join(failures...)
}

func (b bench) measureSpeed(ctx context.Context) error {
	var tools []tool
	defer func() { stopAll(tools) }()
	for _, c := range b.contenders {
		t, err := b.start(ctx, c)
		if tools = append(tools, t); err != nil {
			return err
		}
	}
	speed := newTable("SPEED, ms (rounds)", tools)
	var medians [][]time.Duration
	for _, m := range []measurement{
		b.uncontended(), b.handOff(), {fmt.Sprint(crowd, " contenders of 20 ms"), b.few(), contend},
		{"recovery after a kill", b.few(), func(ctx context.Context, t tool) (time.Duration, error) { return b.relay(ctx, t, (*job).kill) }},
	} {
		results, err := m.compare(ctx, tools)
		if err != nil {
			return err
		}
		if speed.add(m, m.name, results, 50); m.name == b.handOff().name {
			speed.add(m, m.name+", p99", results, 99)
		}
		medians = append(medians, nil)
		for _, s := range results {
			medians[len(medians)-1] = append(medians[len(medians)-1], s.percentile(50))
		}
	}
	idle, err := b.watchIdle(ctx, tools)
	if err != nil {
		return err
	}
	if err := append(speed, idle...).print(b.out); err != nil {
		return err
	}
	return b.targets(medians[0], medians[1]).print(b.out)
}

// targets compares dibs's medians with those of the other contenders, in their order.
func (b bench) targets(runs, handOffs []time.Duration) table {
	t := table{{"TARGETS", "dibs / peer", ""}}
	add := func(target string, times []time.Duration, peer int, most float64) {
		ratio, verdict := float64(times[0])/float64(times[peer]), "met"
		if ratio > most {
			verdict = "MISSED"
		}
		t = append(t, []string{target, fmt.Sprintf("%.2f", ratio), verdict})
	}
	for i, c := range b.contenders {
		switch {
		case c.name == "flock":
			add("hand-off at most 1.5 times flock's", handOffs, i, 1.5)
		case i > 0 && c.durable:
			add("hand-off below that of "+c.name, handOffs, i, 1)
		}
		if c.name == "etcdctl lock" {
			add("uncontended run no slower than "+c.name, runs, i, 1)
		}
	}
	return t
}

// watchIdle watches the tools' servers, which have done some work and now have none.
func (b bench) watchIdle(ctx context.Context, tools []tool) (table, error) {
	rows, failures := table{make([]string, 1+len(tools)), make([]string, 1+len(tools))}, make([]error, len(tools))
	rows[0][0], rows[1][0] = "idle memory, MiB", fmt.Sprintf("idle CPU over %v, %% of a core", b.idle)
	var all sync.WaitGroup
	for i, t := range tools {
		if rows[0][i+1], rows[1][i+1] = "-", "-"; t.server == nil {
			continue
		}
		all.Go(func() {
			p := process.Process{Pid: int32(t.server.process.Pid)}
			percent, err1 := p.PercentWithContext(ctx, b.idle)
			memory, err2 := p.MemoryInfoWithContext(ctx)
			if failures[i] = errors.Join(err1, err2); failures[i] == nil {
				rows[0][i+1], rows[1][i+1] = fmt.Sprintf("%.1f", float64(memory.RSS)/(1<<20)), fmt.Sprintf("%.2f", percent)
			}
		})
	}
	all.Wait()
	return rows, errors.Join(failures...)
}
