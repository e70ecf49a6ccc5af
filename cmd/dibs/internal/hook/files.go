package hook

import (
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

// These bound the time of one answer.
const (
	largestFile = 256 << 10
	mostBytes   = 2 << 20
	mostLookups = 2000
	mostEntries = 1000
)

// files reads what a command refers to, up to a limit.
type files struct {
	// written has what the command line itself would have written by now.
	written        map[string]string
	lookups, bytes int
}

// read returns the start of a regular text file, or nothing.
func (f *files) read(path string) string {
	if text, ok := f.written[path]; ok {
		return text
	}
	// To open a FIFO or a device can itself have an effect.
	if !f.stat(path).IsRegular() {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, largestFile))
	f.bytes += len(data)
	text := strings.TrimPrefix(string(data), "\ufeff")
	if err != nil || strings.Contains(text, "\x00") {
		return ""
	}
	return text
}

func (f *files) stat(path string) fs.FileMode {
	f.lookups++
	if f.lookups > mostLookups || f.bytes > mostBytes {
		return fs.ModeIrregular
	}
	info, err := os.Stat(path)
	if err != nil {
		return fs.ModeIrregular
	}
	return info.Mode()
}

func (f *files) list(path string) []fs.DirEntry {
	if !f.stat(path).IsDir() {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(mostEntries)
	f.lookups += len(entries) / 10
	return entries
}
