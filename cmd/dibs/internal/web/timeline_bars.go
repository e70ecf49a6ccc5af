package web

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// bar has every length in percent of its row.
type bar struct {
	X, Width, Y, Height float64
	// Class is that of its colour. Label is shown if there is room.
	Class, Label, Title string
}

type bars []bar

// Markup does without a template, which takes several times as long for a large lab's bars.
func (all bars) Markup() template.HTML {
	text := func(s string) string { return template.HTMLEscapeString(render.Text(s)) }
	var svg strings.Builder
	for _, b := range all {
		place := fmt.Sprintf(`x="%g%%" y="%g%%" width="%g%%" height="%g%%"`,
			hundredths(b.X), hundredths(b.Y), hundredths(b.Width), hundredths(b.Height))
		fmt.Fprintf(&svg, `<rect class="%s" %s><title>%s</title></rect>`, text(b.Class), place, text(b.Title))
		if b.Width > 3 && b.Height >= 45 {
			fmt.Fprintf(&svg, `<svg %s><text x="4" y="52%%">%s</text></svg>`, place, text(b.Label))
		}
	}
	return template.HTML(svg.String())
}

// holdBars gives each portion an area in proportion to its GPU time, so that a row looks as full as its card was.
func holdBars(blocks []protocol.Block, a axis) (all bars) {
	// The briefest hold is still about a pixel high and wide.
	const narrowest, lowest = 0.3, 3.2
	var pile pile
	tallest := 100.0
	for _, block := range blocks {
		width := max(a.x(block.Until)-a.x(block.From), narrowest)
		x := min(a.x(block.From), a.x(a.now)-width)
		// room is the GPU time of a bar of this width that fills the row.
		room := max(inPeriod(block, a), a.end.Sub(a.since).Seconds()*narrowest/100)
		height := 100 * gpuSeconds(block.Portions) / room
		bottom := pile.place(block, height)
		tallest = max(tallest, bottom+height)
		// In one order, the portions of those who take turns join up as bands.
		for _, p := range slices.SortedFunc(slices.Values(block.Portions), byName) {
			b := bar{X: x, Width: width, Y: bottom, Height: 100 * p.GPUSeconds / room}
			b.Class, b.Label, b.Title = colour(p), cmp.Or(p.Lane, whose(p)), describe(p, block, a)
			// An edge tells neighbours of one colour apart, but would hide a small bar.
			if b.Width > 1 && b.Height > 15 {
				b.Class += " edged"
			}
			all = append(all, b)
			bottom += b.Height
		}
	}
	// Holders in conflict have more than the whole card between them.
	scale := 100 / tallest
	for i := range all {
		b := &all[i]
		b.Height = max(b.Height*scale, lowest)
		b.Y = max(100-b.Y*scale-b.Height, 0)
	}
	return all
}

func byName(a, b protocol.Portion) int {
	return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Lane, b.Lane))
}

// inPeriod is the block's length on the axis, in seconds.
func inPeriod(block protocol.Block, a axis) float64 {
	return min(block.Until.Sub(block.From), block.Until.Sub(a.since)).Seconds()
}

// pile has the blocks that a later one must not cover, the lowest first.
type pile []piled

type piled struct {
	bottom, top float64
	until       time.Time
}

// place returns the lowest level with room for a block. Blocks must come in the order of their starts.
func (p *pile) place(block protocol.Block, height float64) (bottom float64) {
	// A share's height is worked out from rounded times.
	const slack = 0.01
	*p = slices.DeleteFunc(*p, func(other piled) bool { return !other.until.After(block.From) })
	at := 0
	for ; at < len(*p) && bottom+height > (*p)[at].bottom+slack; at++ {
		bottom = (*p)[at].top
	}
	*p = slices.Insert(*p, at, piled{bottom: bottom, top: bottom + height, until: block.Until})
	return bottom
}

func describe(p protocol.Portion, block protocol.Block, a axis) string {
	until := dated(block.Until)
	if block.Until.Equal(a.now) {
		until = "now"
	}
	if p.Holds > 1 || len(block.Portions) > 1 {
		holds := "1 hold"
		if p.Holds > 1 {
			holds = fmt.Sprint(p.Holds, " holds")
		}
		return fmt.Sprintf("%s: %s in %s between %s and %s", whose(p), gpuTime(p), holds, dated(block.From), until)
	}
	text := fmt.Sprintf("%s: %s from %s until %s", whose(p), lease.Span(block.Until.Sub(block.From)), dated(block.From), until)
	if share := p.GPUSeconds / inPeriod(block, a); share < 0.99 {
		text += ", with " + percentage(share) + " of the card"
	}
	return text
}

func whose(p protocol.Portion) string {
	switch {
	case p.User == "" && p.Lane == "":
		return "other users"
	case p.Lane == "":
		return "several lanes (" + p.User + ")"
	default:
		return p.Lane + " (" + p.User + ")"
	}
}

func colour(p protocol.Portion) string {
	if p.User == "" && p.Lane == "" {
		return "several"
	}
	return fmt.Sprint("hue", hue(p.User, p.Lane))
}

func gpuTime(p protocol.Portion) string {
	return lease.Span(time.Duration(p.GPUSeconds * float64(time.Second)))
}

func gpuSeconds(portions []protocol.Portion) (sum float64) {
	for _, p := range portions {
		sum += p.GPUSeconds
	}
	return sum
}

func dated(at time.Time) string { return at.Local().Format("Mon 2 Jan 15:04") }

// percentage tells a little from nothing.
func percentage(fraction float64) string {
	if fraction > 0 && fraction < 0.005 {
		return "<1%"
	}
	return fmt.Sprintf("%.0f%%", 100*fraction)
}

func hundredths(x float64) float64 { return math.Round(100*x) / 100 }
