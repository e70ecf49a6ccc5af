// Package render turns the coordinator's reports into text for a terminal or a pipe.
package render

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

// Text escapes whatever a terminal would act on rather than show.
func Text(s string) string {
	var out strings.Builder
	for _, r := range s {
		// The two joiners are part of ordinary Persian, Hindi and emoji.
		if unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d' {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Message is a line for stderr, with its remedies under it.
func Message(text string, remedies ...string) string {
	message := "dibs: " + Text(text) + "\n"
	for _, remedy := range remedies {
		message += "      " + Text(remedy) + "\n"
	}
	return message
}

// JSON writes a report on one line. It also escapes the control characters that JSON itself allows.
func JSON[Report any](w io.Writer, report Report) error {
	var data, out strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(report); err != nil {
		return err
	}
	for _, r := range data.String() {
		// The encoder has dealt with all that is below DEL.
		if r >= unicode.MaxASCII && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// Style says how a page may be decorated.
type Style struct {
	Colour bool
	// Width and Height are the room that a page has, or zero where that is not known.
	Width, Height int
}

// StyleFor allows colour on a terminal, unless the user has opted out.
func StyleFor(file *os.File) Style {
	wanted := os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	width, _, _ := term.GetSize(int(file.Fd()))
	return Style{Colour: wanted && term.IsTerminal(int(file.Fd())) && enableEscapes(file), Width: max(0, width)}
}

// colours go by the words in a table's coloured column.
var colours = map[string]int{
	"free": 32, "ok": 32, "held": 36, "busy": 33, "warning": 33, "undecidable": 35, "fault": 31, "problem": 31, "forced": 31, "up": 32, "silent": 35, "draining": 33,
	"running": 36, "succeeded": 32, "failed": 31, "timed_out": 31, "lost": 35, "pass": 32, "fail": 31, "error": 31,
}

// table aligns rows of users' text. Notes are lines that go under the row before them.
type table struct {
	rows     [][]string
	notes    map[int][]string
	coloured int
}

const noColumn = -1

func newTable(coloured int, headings ...string) *table {
	return &table{rows: [][]string{headings}, notes: map[int][]string{}, coloured: coloured}
}

func (t *table) add(cells ...string) {
	for i := range cells {
		cells[i] = Text(cells[i])
	}
	t.rows = append(t.rows, cells)
}

func (t *table) note(lines ...string) {
	for _, line := range lines {
		t.notes[len(t.rows)-1] = append(t.notes[len(t.rows)-1], Text(line))
	}
}

func (t *table) widths() []int {
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows[1:] {
		for i, cell := range row {
			if cell != "" {
				widths[i] = max(widths[i], columns(cell), columns(t.rows[0][i]))
			}
		}
	}
	return widths
}

// render leaves out the columns that are empty in every row.
func (t *table) render(style Style) string {
	widths := t.widths()
	var page strings.Builder
	for n, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			if widths[i] == 0 {
				continue
			}
			padding := strings.Repeat(" ", widths[i]-columns(cell)+gap)
			if colour, ok := colours[cell]; ok && style.Colour && i == t.coloured {
				cell = fmt.Sprintf("\x1b[%dm%s\x1b[0m", colour, cell)
			}
			line.WriteString(cell + padding)
		}
		page.WriteString(strings.TrimRight(line.String(), " ") + "\n")
		for _, note := range t.notes[n] {
			page.WriteString("    " + note + "\n")
		}
	}
	return page.String()
}

func columns(text string) int {
	n := utf8.RuneCountInString(text)
	for _, r := range text {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			n++
		}
	}
	return n
}

// brief shortens a note for a table. The JSON form has all of it.
func brief(note string) string {
	const longest = 80
	if runes := []rune(note); len(runes) > longest {
		return string(runes[:longest]) + "..."
	}
	return note
}
