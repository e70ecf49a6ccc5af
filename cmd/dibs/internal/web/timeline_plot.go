package web

import (
	"fmt"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// plot is a card's load, as SVG paths in a square of 100.
type plot struct {
	Utilization, Memory string
	// Summary says the same in words.
	Summary string
}

// viewPlot returns nil if nothing was measured.
func viewPlot(load []protocol.Load, a axis) *plot {
	if len(load) == 0 {
		return nil
	}
	utilization := series{load, func(l protocol.Load) *int { return l.Utilization }}
	memory := series{load, func(l protocol.Load) *int { return l.Memory }}
	var seen int
	for _, l := range load {
		seen += l.Seen
	}
	measured := percentage(float64(seen) / float64(100*len(load)))
	return &plot{
		Utilization: utilization.path(a.x(a.now)),
		Memory:      memory.path(a.x(a.now)),
		Summary:     fmt.Sprintf("Measured for %s of the period: utilisation %s, memory %s", measured, utilization.mean(), memory.mean()),
	}
}

// series is one of a load's figures.
type series struct {
	load   []protocol.Load
	figure func(protocol.Load) *int
}

// path has a level line for each step, as long as the part of it that was measured. No line crosses a gap.
func (s series) path(width float64) string {
	step := width / float64(len(s.load))
	var path strings.Builder
	joined := false
	for i, l := range s.load {
		percent := s.figure(l)
		if percent == nil {
			joined = false
			continue
		}
		left, length := step*float64(i), step*float64(l.Seen)/100
		// A step in which measuring began has its line at its end.
		beginning := !joined && (i+1 == len(s.load) || s.load[i+1].Seen == 100)
		if beginning {
			left += step - length
		}
		if joined {
			fmt.Fprintf(&path, "V%d", 100-*percent)
		} else {
			fmt.Fprintf(&path, "M%g %d", hundredths(left), 100-*percent)
		}
		fmt.Fprintf(&path, "H%g", hundredths(left+length))
		joined = beginning || l.Seen == 100
	}
	return path.String()
}

func (s series) mean() string {
	var sum, weight int
	for _, l := range s.load {
		if percent := s.figure(l); percent != nil {
			sum += *percent * l.Seen
			weight += l.Seen
		}
	}
	if weight == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%d%% on average", (sum+weight/2)/weight)
}
