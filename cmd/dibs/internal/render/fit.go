package render

import (
	"slices"
	"strings"
)

// cut lets a column be narrowed to least columns or, if that is zero, be left out.
type cut struct {
	heading string
	least   int
}

const (
	ellipsis = "..."
	// gap is the space between two columns.
	gap = 2
)

// fit makes the cuts in turn, until the table is narrow enough.
func (t *table) fit(width int, cuts []cut) *table {
	whole := t.widths()
	widths := slices.Clone(whole)
	for _, c := range cuts {
		if span(widths) <= width {
			break
		}
		i := slices.Index(t.rows[0], c.heading)
		widths[i] = min(widths[i], c.least)
	}
	// The last cut may have made more room than was needed. The columns that were to be cut last get it back first.
	for _, c := range slices.Backward(cuts) {
		if i := slices.Index(t.rows[0], c.heading); widths[i] > 0 {
			widths[i] = min(whole[i], widths[i]+max(0, width-span(widths)))
		}
	}
	for _, row := range t.rows[1:] {
		for i := range row {
			row[i] = clip(row[i], widths[i])
		}
	}
	return t
}

// span is the width of a table with these columns.
func span(widths []int) int {
	total := -gap
	for _, width := range widths {
		if width > 0 {
			total += width + gap
		}
	}
	return total
}

// clip takes out the middle of a word, because names often differ only in their ends, and the end of anything else.
func clip(text string, width int) string {
	switch room := width - len(ellipsis); {
	case columns(text) <= width:
		return text
	case room < 0:
		return ""
	case strings.Contains(text, " "), strings.HasSuffix(text, ellipsis):
		return head(text, room) + ellipsis
	default:
		return head(text, room/2) + ellipsis + tail(text, room-room/2)
	}
}

// head is as much of the start of text as fits a width.
func head(text string, width int) string {
	for i, r := range text {
		width -= columns(string(r))
		if width < 0 {
			return text[:i]
		}
	}
	return text
}

func tail(text string, width int) string {
	return reversed(head(reversed(text), width))
}

func reversed(text string) string {
	runes := []rune(text)
	slices.Reverse(runes)
	return string(runes)
}

// wrap breaks the lines of a page that are too wide, and loses nothing.
func wrap(page string, width int) string {
	const indent = "      "
	var out strings.Builder
	for line := range strings.Lines(page) {
		line = strings.TrimSuffix(line, "\n")
		// Only a table's row has colour, and that has been cut as far as it can be.
		for columns(line) > width && !colourCode.MatchString(line) {
			first := head(line, width)
			end := len(first)
			// A remedy's command follows two spaces, and stays in one piece so that it can be copied.
			if i := strings.Index(first, ":  "); i > len(indent) {
				end = i + 1
			} else if i := strings.LastIndex(first, " "); i > len(indent) {
				end = i
			}
			out.WriteString(strings.TrimRight(line[:end], " ") + "\n")
			line = indent + strings.TrimLeft(line[end:], " ")
		}
		out.WriteString(line + "\n")
	}
	return out.String()
}
