package install

import (
	"encoding/json"
	"strings"

	"github.com/tailscale/hujson"
)

// container is an object or an array in a JSON text. Its edits touch only the bytes of the item concerned.
type container struct {
	text string
	// open and shut are the offsets of its brackets.
	open, shut int
	items      []item
}

// item is a member or an element. The name of an element is empty.
type item struct {
	name  string
	value hujson.Value
	// start is where its name or its value begins, and end is after the white space and comments that follow.
	start, end int
}

func containerOf(text string, v hujson.Value) container {
	c := container{text: text, open: v.StartOffset, shut: v.EndOffset - 1}
	switch v := v.Value.(type) {
	case *hujson.Object:
		for _, m := range v.Members {
			name, _ := m.Name.Value.(hujson.Literal)
			c.items = append(c.items, item{name.String(), m.Value, m.Name.StartOffset, m.Value.EndOffset + len(m.Value.AfterExtra)})
		}
	case *hujson.Array:
		for _, e := range v.Elements {
			c.items = append(c.items, item{"", e, e.StartOffset, e.EndOffset + len(e.AfterExtra)})
		}
	}
	return c
}

const whiteSpace = " \t\r\n"

func isBlank(text string) bool { return strings.Trim(text, whiteSpace) == "" }

func (c container) inside() string { return c.text[c.open+1 : c.shut] }

func (c container) withInside(inside string) string {
	return c.text[:c.open+1] + inside + c.text[c.shut:]
}

// indentAt returns the indentation of the line that has an offset.
func indentAt(text string, offset int) string {
	line := text[strings.LastIndexByte(text[:offset], '\n')+1 : offset]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// stepOf returns the indentation of a text's first indented line.
func stepOf(text string) string {
	for line := range strings.Lines(text) {
		rest := strings.TrimLeft(line, " \t")
		if rest != line && strings.HasPrefix(rest, `"`) {
			return strings.TrimSuffix(line, rest)
		}
	}
	return "  "
}

// format lays a value out in the text's manner, for a line with the given indentation.
func (c container) format(value json.RawMessage, indent string) string {
	text, _ := json.MarshalIndent(value, indent, stepOf(c.text))
	return strings.ReplaceAll(string(text), "\n", lineEndOf(c.text))
}

// with adds an item. It comes first, which leaves the comma and the comments of the last one alone.
func (c container) with(name string, value json.RawMessage) string {
	outer := indentAt(c.text, c.open)
	indent := outer + stepOf(c.text)
	added := lineEndOf(c.text) + indent
	if name != "" {
		added += `"` + name + `": `
	}
	added += c.format(value, indent)
	switch {
	case len(c.items) > 0:
		return c.withInside(added + "," + c.inside())
	case isBlank(c.inside()):
		return c.withInside(added + lineEndOf(c.text) + outer)
	default:
		return c.withInside(added + c.inside())
	}
}

func (c container) replacing(i int, value json.RawMessage) string {
	old := c.items[i]
	return c.text[:old.value.StartOffset] + c.format(value, indentAt(c.text, old.start)) + c.text[old.value.EndOffset:]
}

// without takes an item out, with one comma and the white space before it.
func (c container) without(i int) string {
	old := c.items[i]
	before := c.text[:old.start]
	// After a comment the space stays, since the comment may need its line's end.
	if gap := c.previousEnd(i) + 1; isBlank(before[gap:]) {
		before = before[:gap]
	}
	between, after := c.text[old.value.EndOffset:old.end], c.text[old.end:]
	switch {
	case after[0] == ',':
		after = after[1:]
	case i > 0:
		comma := c.items[i-1].end
		before = before[:comma] + before[comma+1:]
	}
	return before + between + after
}

// previousEnd is the offset of the bracket or the comma before an item.
func (c container) previousEnd(i int) int {
	if i == 0 {
		return c.open
	}
	return c.items[i-1].end
}
