package install

import (
	"fmt"
	"strings"
)

// markers are the starts of the first and the last line of a block that dibs owns in a text file.
type markers struct{ begin, end string }

// block is a text, split around such a block. own is empty if it has none.
type block struct{ before, own, after string }

func (m markers) split(text string) (block, error) {
	var begins, ends []int
	offset := 0
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, m.begin) {
			begins = append(begins, offset)
		}
		offset += len(line)
		if strings.HasPrefix(line, m.end) {
			ends = append(ends, offset)
		}
	}
	switch {
	case len(begins)+len(ends) == 0:
		return block{before: text}, nil
	case len(begins) != 1 || len(ends) != 1 || ends[0] <= begins[0]:
		return block{}, fmt.Errorf("it must have one line with %q and a later one with %q, or neither", m.begin, m.end)
	}
	return block{text[:begins[0]], text[begins[0]:ends[0]], text[ends[0]:]}, nil
}

// with replaces the block, or adds it at the end after one line end.
func (b block) with(own string) string {
	lineEnd := lineEndOf(b.own)
	if b.own == "" {
		lineEnd = lineEndOf(b.before)
		if b.before != "" {
			b.before += lineEnd
		}
	}
	return b.before + strings.ReplaceAll(own, "\n", lineEnd) + b.after
}

// without takes out the block and that line end, unless that would join two lines.
func (b block) without() string {
	before := strings.TrimSuffix(b.before, lineEndOf(b.own))
	if b.after != "" && !strings.HasSuffix(before, "\n") {
		before = b.before
	}
	return before + b.after
}

func (s *setup) putBlock(d *draft, b block, own, part string) {
	if d.existed && d.text == "" {
		s.project.note(place{Path: d.path}, "")
	}
	d.set(b.with(own), part)
}

func (s *setup) removeBlock(d *draft, b block, part string) {
	d.set(b.without(), part)
	if d.text == "" {
		_, found := s.project.take(place{Path: d.path})
		d.gone = !found
	}
}
