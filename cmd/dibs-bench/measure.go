package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// measurement is one row of a table.
type measurement struct {
	name   string
	rounds int
	sample func(context.Context, tool) (time.Duration, error)
}

// allowance is how much measured time one tool may take in one row. pueue's wait alone polls for 2 s.
const allowance = 20 * time.Second

// compare takes the tools in turn within each round, so that a noisy moment hits them all.
func (m measurement) compare(ctx context.Context, tools []tool) ([]samples, error) {
	results, spent := make([]samples, len(tools)), make([]time.Duration, len(tools))
	for range m.rounds {
		for i, t := range tools {
			if spent[i] > allowance {
				continue
			}
			ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
			took, err := m.sample(ctx, t)
			if cancel(); err != nil {
				return nil, fmt.Errorf("%s, %s: %w", m.name, t.name, err)
			}
			results[i], spent[i] = append(results[i], took), spent[i]+took
		}
	}
	return results, nil
}

type samples []time.Duration

// percentile is by nearest rank.
func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[(len(s)*p+99)/100-1]
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f", d.Seconds()*1000) }

// table has a column for each tool.
type table [][]string

func newTable(title string, tools []tool) table {
	heading := []string{title}
	for _, t := range tools {
		heading = append(heading, t.name)
	}
	return table{heading}
}

// add gives one percentile of a measurement, and says where a tool had fewer rounds.
func (t *table) add(m measurement, name string, results []samples, percent int) {
	row := []string{fmt.Sprintf("%s (%d)", name, m.rounds)}
	for _, s := range results {
		if row = append(row, milliseconds(s.percentile(percent))); len(s) < m.rounds {
			row[len(row)-1] += fmt.Sprintf(" (%d)", len(s))
		}
	}
	*t = append(*t, row)
}

func (t table) print(w io.Writer) error {
	columns := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range append(t, nil) {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	return columns.Flush()
}

// report prints the medians of some measurements.
func (b bench) report(ctx context.Context, title string, tools []tool, measurements ...measurement) error {
	t := newTable(title, tools)
	for _, m := range measurements {
		results, err := m.compare(ctx, tools)
		if err != nil {
			return err
		}
		t.add(m, m.name, results, 50)
	}
	return t.print(b.out)
}
