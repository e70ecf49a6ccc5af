// Package compat reads, judges and writes the one-line lock files that dibs replaces.
//
// Every team spells its line differently, so the reader takes a family of
// spellings. It never guesses: a number is a pid only where the line or the
// team's pattern names it so.
package compat

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/dibs-gpu/dibs/lease"
)

// largestLine is the size of the largest lock file that is read.
const largestLine = 64 << 10

// Meaning is what a field says.
type Meaning string

// The meanings. They are also the names of a pattern's groups.
const (
	Lane  Meaning = "lane"
	Since Meaning = "since"
	Note  Meaning = "note"
	PID   Meaning = "pid"
	Born  Meaning = "born"
	Host  Meaning = "host"
)

type spelling struct {
	meaning Meaning
	keys    []string
}

// spellings lists the keys for each meaning, the most telling first.
// "start" is the lock's time in one project and boot ticks in another, so it is never a birth.
var spellings = []spelling{
	{Lane, []string{"lane", "holder", "owner", "tag", "user"}},
	{Since, []string{"since", "acquired", "time", "start"}},
	{Note, []string{"note", "for", "purpose", "what"}},
	{PID, []string{"pid"}},
	{Born, []string{"born", "birth", "pid_start", "start_time", "starttime", "create_time", "createtime", "lstart", "started", "started_at", "startedat"}},
	{Host, []string{"host", "hostname", "host_name", "machine", "server", "node", "computer", "computername", "box"}},
}

// meaningOf returns "" for a key that says nothing to dibs. A lower rank is more telling.
func meaningOf(key string) (meaning Meaning, rank int) {
	for _, s := range spellings {
		if rank := slices.Index(s.keys, strings.ReplaceAll(strings.ToLower(key), "-", "_")); rank >= 0 {
			return s.meaning, rank
		}
	}
	return "", 0
}

// Field is one value that was read from a line.
type Field struct {
	Meaning Meaning
	// Key is as it was written, and empty for a value that was known by its place.
	Key   string
	Value string
	// last marks a bare value at the very end of the file, which a write that was cut short would have shortened.
	last bool
	// passing marks a pid in the middle of a sentence, which may be about another process.
	passing bool
}

// Line is what a lock file says.
type Line struct {
	// Fields are in the order of their meanings, and the one that counts comes first in each.
	Fields []Field

	Lane, Note, Host string
	Since, Born      Instant
	// PID is zero unless the line names a positive one.
	PID lease.PID
	// Flaw says why nothing in the line can be relied on.
	Flaw string

	// utf16 and crlf say how it was saved.
	utf16, crlf bool
}

// Parse reads a lock file's bytes. pattern, which may be nil, is the team's own spelling, and is tried first.
func Parse(data []byte, pattern *regexp.Regexp) Line {
	if len(data) > largestLine {
		return Line{Flaw: "it is larger than 64 KiB"}
	}
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.ToValidUTF8(string(decoded), "\ufffd"))

	var line Line
	switch trimmed := strings.TrimSpace(text); {
	case trimmed == "":
		line.Flaw = "it is empty, as it is while it is being written"
	case strings.ContainsRune(text, 0):
		line.Flaw = "it has NUL bytes, as UTF-16 with no byte-order mark does"
	case pattern != nil && pattern.MatchString(trimmed):
		line.Fields, line.Flaw = matchPattern(pattern, trimmed, strings.HasSuffix(text, trimmed))
	case trimmed[0] == '{':
		line.Fields, line.Flaw = scanObject(trimmed, 0)
	default:
		line.Fields, line.Flaw = scanText(text)
	}
	line.utf16, line.crlf = strings.HasPrefix(string(data), "\xff\xfe"), strings.Contains(string(data), "\r\n")
	line.interpret()
	return line
}

func matchPattern(pattern *regexp.Regexp, text string, unterminated bool) (fields []Field, flaw string) {
	// Another host is reason enough for doubt, also where the pattern does not look for one.
	fields, _ = scanText(text)
	fields = slices.DeleteFunc(fields, func(f Field) bool { return f.Meaning != Host })
	for line := range strings.Lines(pattern.ReplaceAllString(text, "\x00")) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !strings.ContainsRune(line, 0) {
			flaw = "it has a line that the pattern does not match, which may be another holder's"
		}
	}
	for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
		for group, name := range pattern.SubexpNames() {
			from, to := match[2*group], match[2*group+1]
			if meaning, _ := meaningOf(name); meaning != "" && from >= 0 {
				fields = append(fields, Field{Meaning: meaning, Key: name, Value: unquote(strings.TrimSpace(text[from:to])), last: unterminated && to == len(text)})
			}
		}
	}
	return fields, flaw
}

func (l *Line) interpret() {
	rank := func(f Field) int {
		group := slices.IndexFunc(spellings, func(s spelling) bool { return s.meaning == f.Meaning })
		if _, rank := meaningOf(f.Key); f.Key != "" {
			return 100*group + rank
		}
		return 100*group + 99
	}
	slices.SortStableFunc(l.Fields, func(a, b Field) int { return rank(a) - rank(b) })
	for i := 1; i < len(l.Fields); i++ {
		if a, b := l.Fields[i-1], l.Fields[i]; a.Meaning != Note && rank(a) == rank(b) && !strings.EqualFold(a.Value, b.Value) {
			l.Flaw = cmp.Or(l.Flaw, fmt.Sprintf("it contradicts itself: %s is both %.40q and %.40q", a.Meaning, a.Value, b.Value))
		}
	}

	l.Lane, l.Note, l.Host = l.field(Lane).Value, l.field(Note).Value, l.field(Host).Value
	l.Since, l.Born = ParseInstant(l.field(Since).Value), ParseInstant(l.field(Born).Value)
	if pid, err := strconv.ParseUint(strings.TrimSuffix(l.field(PID).Value, ".0"), 10, 31); err == nil {
		l.PID = lease.PID(pid)
	}
}

// fromWindows reports whether its bytes or its times are of a kind that Windows programs write.
func (l *Line) fromWindows() bool { return l.utf16 || l.crlf || l.Born.windows || l.Since.windows }

// field returns the field that counts for a meaning, or the zero Field.
func (l *Line) field(meaning Meaning) Field {
	if i := slices.IndexFunc(l.Fields, func(f Field) bool { return f.Meaning == meaning }); i >= 0 {
		return l.Fields[i]
	}
	return Field{}
}
