package render

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/term"
)

// Screen shows one page after another.
type Screen struct {
	file *os.File
	// terminal is false for a pipe, where each page follows the last.
	terminal bool
}

// ScreenFor draws in place only where the cursor can be moved.
func ScreenFor(file *os.File) Screen {
	return Screen{file: file, terminal: term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" && enableEscapes(file)}
}

// Style is that of the next page.
func (s Screen) Style() Style {
	style := StyleFor(s.file)
	if s.terminal {
		width, height, _ := term.GetSize(int(s.file.Fd()))
		// Redraw adds a space to each line, and keeps two rows for itself.
		style.Width, style.Height = max(0, width-1), max(0, height-2)
	}
	return style
}

var colourCode = regexp.MustCompile("\x1b\\[\\d+m")

// Redraw returns what replaces the last page. It switches no mode on, so Ctrl-C needs no tidying up.
func (s Screen) Redraw(page string) string {
	const home, clearLine, clearRest = "\x1b[H", "\x1b[K", "\x1b[J"
	if !s.terminal {
		return "\n" + page
	}
	lines := strings.Split(strings.TrimSuffix(page, "\n"), "\n")
	width, height, _ := term.GetSize(int(s.file.Fd()))
	for i, rows := 0, 0; i < len(lines) && width > 0 && height > 2; i++ {
		if rows += 1 + columns(colourCode.ReplaceAllString(lines[i], ""))/width; rows > height-2 {
			lines = append(lines[:i], fmt.Sprintf("and %d more lines; dibs status shows them", len(lines)-i))
			break
		}
	}
	// The space keeps the end of a line that fills its row from being cleared.
	return home + strings.Join(lines, " "+clearLine+"\n") + " " + clearLine + "\n" + clearRest
}
