package render

import (
	"os"

	"golang.org/x/sys/windows"
)

// enableEscapes is false of a console that would print them as they are.
// Text needs no such care: Go writes to a console in UTF-16, whatever its code page.
func enableEscapes(console *os.File) bool {
	var mode uint32
	handle := windows.Handle(console.Fd())
	return windows.GetConsoleMode(handle, &mode) == nil && windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
