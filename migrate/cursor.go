package migrate

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// cursor reads canonical JSON, and nothing else: the caller names each key in its order, and there is one spelling of each value.
// encoding/json would accept repeated, missing and wrong-case keys, and could then take a damaged record for a finished job's.
// After the first fault every call is idle.
type cursor struct {
	data  []byte
	at    int
	first bool
	// field is the last key, for messages.
	field string
	err   error
}

func (c *cursor) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

func (c *cursor) unexpected(wanted string) {
	if rest := c.data[c.at:]; len(rest) == 0 || len(rest) < len(wanted) && strings.HasPrefix(wanted, string(rest)) {
		c.fail("it is cut short after %d bytes", len(c.data))
	} else {
		c.fail("byte %d has %.24q where %s belongs", c.at, rest, wanted)
	}
}

func (c *cursor) skip(literal string) bool {
	if rest := c.data[c.at:]; c.err != nil || len(rest) < len(literal) || string(rest[:len(literal)]) != literal {
		return false
	}
	c.at += len(literal)
	return true
}

func (c *cursor) expect(literal string) {
	if !c.skip(literal) {
		c.unexpected(literal)
	}
}

func (c *cursor) open() { c.expect("{"); c.first = true }

func (c *cursor) close() { c.expect("}"); c.first = false }

// end closes the record, and returns its first fault.
func (c *cursor) end() error {
	if c.close(); c.at < len(c.data) {
		c.fail("%.24q follows its end", c.data[c.at:])
	}
	return c.err
}

func (c *cursor) key(name string) *cursor {
	if !c.first {
		c.expect(",")
	}
	if at := c.at; !c.skip(`"`) || !c.skip(name) || !c.skip(`":`) {
		c.at = at
		c.unexpected(`"` + name + `":`)
	}
	c.first, c.field = false, name
	return c
}

func (c *cursor) null() bool { return c.skip("null") }

func (c *cursor) number(least, most uint64) uint64 {
	from := c.at
	for c.err == nil && c.at < len(c.data) && '0' <= c.data[c.at] && c.data[c.at] <= '9' {
		c.at++
	}
	digits := c.data[from:c.at]
	n, err := strconv.ParseUint(string(digits), 10, 64)
	switch {
	case len(digits) == 0:
		c.unexpected("a number")
	case err != nil || len(digits) > 1 && digits[0] == '0' || n < least || n > most:
		c.fail("its %s, %.24s, is not a number from %d to %d", c.field, digits, least, most)
	}
	return n
}

func (c *cursor) optionalNumber(least, most uint64) *uint64 {
	if c.null() {
		return nil
	}
	return new(c.number(least, most))
}

// text reads a string of so many bytes, with no NUL.
func (c *cursor) text(least, most int) string {
	var text []byte
	for c.expect(`"`); c.err == nil; {
		run := bytes.IndexAny(c.data[c.at:], `"\`)
		if run < 0 {
			c.at = len(c.data)
			c.unexpected(`"`)
			break
		}
		plain := c.data[c.at : c.at+run]
		if slices.ContainsFunc(plain, func(b byte) bool { return b < ' ' }) || !utf8.Valid(plain) {
			c.fail("its %s is not UTF-8, or has a bare control character", c.field)
		}
		if text, c.at = append(text, plain...), c.at+run; c.skip(`"`) {
			break
		}
		text = append(text, c.escape())
	}
	if len(text) < least || len(text) > most {
		c.fail("its %s has %d bytes, and not %d to %d", c.field, len(text), least, most)
	}
	return string(text)
}

func (c *cursor) escape() byte {
	const short, spelled = "\"\\\b\t\n\f\r", `"\btnfr`
	for i := range len(short) {
		if c.skip(`\` + spelled[i:i+1]) {
			return short[i]
		}
	}
	for b := byte(1); b < ' '; b++ {
		if strings.IndexByte(short, b) < 0 && c.skip(fmt.Sprintf(`\u%04x`, b)) {
			return b
		}
	}
	c.fail("its %s has an escape that is not canonical, or a NUL", c.field)
	return 0
}

func (c *cursor) optionalText(least, most int) string {
	if c.null() {
		return ""
	}
	return c.text(least, most)
}

// The lengths of the two kinds of hexadecimal name.
const (
	idLength     = 32
	digestLength = 64
)

func (c *cursor) hex(length int) string {
	text := c.text(length, length)
	if !isHex(text) {
		c.fail("its %s is not in lowercase hexadecimal", c.field)
	}
	return text
}

func isHex(text string) bool {
	for _, b := range []byte(text) {
		if (b < '0' || b > '9') && (b < 'a' || b > 'f') {
			return false
		}
	}
	return true
}

func isID(name string) bool { return len(name) == idLength && isHex(name) }
