package render

import (
	"fmt"
	"os"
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

// Redraw returns what replaces the last page. It leaves no mode switched on, so Ctrl-C needs no tidying up.
func (s Screen) Redraw(page string) string {
	const home, noWrap, wrap, clearLine, clearRest = "\x1b[H", "\x1b[?7l", "\x1b[?7h", "\x1b[K", "\x1b[J"
	if !s.terminal {
		return "\n" + page
	}
	lines := strings.Split(strings.TrimSuffix(page, "\n"), "\n")
	if _, height, err := term.GetSize(int(s.file.Fd())); err == nil && height > 2 && len(lines) >= height {
		lines = append(lines[:height-2], fmt.Sprintf("and %d more lines; dibs status shows them", len(lines)-height+2))
	}
	return home + noWrap + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + wrap + clearRest
}
