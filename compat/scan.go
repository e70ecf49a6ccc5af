package compat

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// scanObject reads a JSON object member by member, because decoding it whole would hide a repeated key and round a FILETIME.
func scanObject(text string, depth int) (fields []Field, flaw string) {
	if !json.Valid([]byte(text)) {
		return nil, "it begins as JSON but is not, as if half written"
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	_, _ = decoder.Token()
	for decoder.More() {
		token, _ := decoder.Token()
		key, _ := token.(string)
		var value json.RawMessage
		_ = decoder.Decode(&value)
		if value[0] == '{' && depth < 4 {
			// A pid in there could be a child's, but another host is reason for doubt wherever it stands.
			inner, _ := scanObject(string(value), depth+1)
			fields = append(fields, slices.DeleteFunc(inner, func(f Field) bool { return f.Meaning != Host })...)
		} else if meaning, _ := meaningOf(strings.TrimSpace(key)); meaning != "" && string(value) != "null" {
			field := Field{Meaning: meaning, Key: strings.TrimSpace(key), Value: unquote(string(value))}
			if meaning != Lane && meaning != Note {
				field.Value = strings.TrimSpace(field.Value)
			}
			fields = append(fields, field)
		}
	}
	return fields, ""
}

// unquote leaves a backslash alone unless all the escapes are JSON's, since a note may hold a Windows path.
func unquote(text string) string {
	if inner, curly := strings.CutPrefix(text, "“"); curly {
		return strings.TrimSuffix(inner, "”")
	}
	if len(text) < 2 || text[0] != text[len(text)-1] || text[0] != '"' && text[0] != '\'' {
		return text
	}
	inner := text[1 : len(text)-1]
	_ = json.Unmarshal([]byte(text), &inner)
	return inner
}

// grammar is compiled on first use, to keep it out of the start of every dibs command.
var grammar = sync.OnceValue(func() (g struct{ key, quoted, time *regexp.Regexp }) {
	g.key = regexp.MustCompile(`^([A-Za-z_][\w.-]{0,63})[ \t\p{Zs}]*([=:])[ \p{Zs}]*`)
	g.quoted = regexp.MustCompile(`^(?:"(?:[^"\\]|\\.)*"|'[^']*'|“[^”]*”)`)
	g.time = regexp.MustCompile(`^(?:` + isoPattern + `|` + psPattern + `|` + dotNetPattern + `)`)
	return g
})

// Bars, semicolons and tabs end any value. A note may go on past the other separators.
func separates(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;|()[]", r) }
func endsNote(r rune) bool  { return strings.ContainsRune("|;\t", r) }

// scanner reads one line of keys, values and prose.
type scanner struct {
	rest string
	// unterminated says that the file ends with this line, and without a line end.
	unterminated bool

	fields []Field
	// prose is the values that come before any key.
	prose []string
	keyed bool
	// previous is the bare word just read, if that is what was last read.
	previous string
	flaw     string
}

func scanText(text string) (fields []Field, flaw string) {
	var keyless, keyed int
	var earlier [][]Field
	for line := range strings.Lines(text) {
		if trimmed := strings.TrimSpace(line); trimmed == "" || trimmed[0] == '#' {
			continue
		}
		s := scanner{rest: strings.TrimSuffix(line, "\n"), unterminated: !strings.HasSuffix(line, "\n")}
		s.scan()
		// A lane's name may stand alone on the first line. Any other line without keys could be a second holder's.
		if s.keyed {
			keyed++
		} else if keyed+keyless > 0 || len(s.prose)+len(s.fields) > 1 {
			keyless++
		}
		s.fields = append(s.fields, s.byPlace(strings.ContainsAny(line, "|;,\t"))...)
		if flaw = cmp.Or(flaw, s.flaw); keyless > 0 && keyed > 0 || slices.ContainsFunc(earlier, func(other []Field) bool { return rivals(other, s.fields) }) {
			flaw = cmp.Or(flaw, "it has lines that may be two holders'")
		}
		if fields = append(fields, s.fields...); len(s.fields) > 0 && len(earlier) < 16 {
			earlier = append(earlier, s.fields)
		}
	}
	return fields, flaw
}

// rivals reports whether two lines each say whose the lock is or since when, other than as one record with a field to a line.
func rivals(a, b []Field) bool {
	both := func(m Meaning) bool {
		has := func(f Field) bool { return f.Meaning == m }
		return slices.ContainsFunc(a, has) && slices.ContainsFunc(b, has)
	}
	return len(a)+len(b) > 2 && (both(Lane) || both(Since))
}

func (s *scanner) scan() {
	for {
		if s.rest = strings.TrimLeftFunc(s.rest, separates); s.rest == "" {
			return
		}
		if key := grammar().key.FindStringSubmatch(s.rest); key != nil {
			s.rest = s.rest[len(key[0]):]
			s.value(key[1])
			continue
		}
		if grammar().time.MatchString(s.rest) {
			s.fields = append(s.fields, Field{Meaning: Since, Value: s.word()})
			continue
		}
		word := s.word()
		ahead := strings.TrimLeftFunc(s.rest, unicode.IsSpace)
		// Prose gives some keys no sign: "harness since 20:23 for bench run".
		switch key := strings.ToLower(word); {
		case key == "since" && ahead != "" && unicode.IsDigit(rune(ahead[0])), key == "for" && len(s.fields) > 0, key == "host" && ahead != "":
			s.rest = ahead
			s.value(word)
		case s.keyed:
			s.stray(word)
		default:
			s.prose = append(s.prose, word)
		}
	}
}

// stray takes a word that follows a value. After a pid, it may be a second pid, or the rest of a sentence.
func (s *scanner) stray(word string) {
	if len(s.fields) == 0 || s.fields[len(s.fields)-1].Meaning != PID {
		return
	}
	const longestPID = 7
	pid := &s.fields[len(s.fields)-1]
	if isNumber(word) && len(word) <= longestPID && word != pid.Value {
		s.flaw = cmp.Or(s.flaw, "it seems to name more than one pid")
	}
	pid.passing = pid.passing || len(s.prose) > 2 || slices.ContainsFunc(s.fields, func(f Field) bool { return f.Meaning == Note })
}

// aboutAnother are words that, before a pid, make it some other process's.
var aboutAnother = []string{"of", "after", "from", "was", "old", "previous", "last", "parent", "child", "killed", "crashed", "replaces"}

func (s *scanner) value(key string) {
	meaning, _ := meaningOf(key)
	field := Field{Meaning: meaning, Key: key, passing: meaning == PID && slices.Contains(aboutAnother, strings.ToLower(s.previous))}
	s.keyed = true
	if meaning != Note && meaning != Lane {
		s.rest = strings.TrimLeft(s.rest, "\t ")
	}
	switch quoted := strings.HasPrefix(s.rest, `"`) || strings.HasPrefix(s.rest, "'") || strings.HasPrefix(s.rest, "“"); {
	case s.atKey():
	case meaning == Note && !quoted:
		field.Value = s.sentence()
	default:
		field.Value = s.word()
		s.previous = ""
		field.last = s.unterminated && s.rest == "" && !quoted
	}
	// Whatever the birth says, a pid that is gone is dead. But the host may be what was cut off.
	if field.Value == "" && s.unterminated && s.rest == "" && meaning != Note && meaning != Born {
		s.flaw = cmp.Or(s.flaw, "it ends at a key with no value, as if half written")
	}
	if meaning != "" && (field.Value != "" || meaning == PID) {
		s.fields = append(s.fields, field)
	}
}

// atKey ignores an unknown word with a colon, which is prose or a path.
func (s *scanner) atKey() bool {
	key := grammar().key.FindStringSubmatch(s.rest)
	if key == nil {
		return false
	}
	meaning, _ := meaningOf(key[1])
	return meaning != "" || key[2] == "="
}

// word takes a quoted string, a time with its spaces, or whatever comes before the next separator.
func (s *scanner) word() string {
	length := len(grammar().quoted.FindString(s.rest))
	if length == 0 && strings.HasPrefix(s.rest, `"`) {
		s.flaw, length = cmp.Or(s.flaw, "it has a quotation mark that is not closed, as if half written"), len(s.rest)
	}
	if length == 0 {
		length = len(grammar().time.FindString(s.rest))
		if end := strings.IndexFunc(s.rest[length:], separates); end >= 0 {
			length += end
		} else {
			length = len(s.rest)
		}
	}
	word := s.rest[:length]
	s.rest, s.previous = s.rest[length:], word
	return unquote(word)
}

// sentence takes words up to the next key.
func (s *scanner) sentence() string {
	whole := s.rest
	for s.rest != "" && !s.atKey() {
		s.word()
		gap := s.rest[:len(s.rest)-len(strings.TrimLeftFunc(s.rest, separates))]
		if strings.ContainsFunc(gap, endsNote) {
			break
		}
		s.rest = s.rest[len(gap):]
	}
	return strings.TrimRight(strings.Join(strings.Fields(whole[:len(whole)-len(s.rest)]), " "), " ,([")
}

// byPlace makes a lane and a note of the prose. A bare number could be anything, and is left out.
func (s *scanner) byPlace(divided bool) (fields []Field) {
	words := s.prose
	numeric := func(word string) bool { return strings.Trim(word, "0123456789.:-+") == "" }
	skipNumbers := func() {
		for len(words) > 0 && numeric(words[0]) {
			words = words[1:]
		}
	}
	if skipNumbers(); len(words) > 0 && (divided || s.keyed || len(s.fields) > 0 || len(s.prose) <= 2) {
		fields, words = append(fields, Field{Meaning: Lane, Value: words[0]}), words[1:]
	}
	if skipNumbers(); len(words) > 0 {
		fields = append(fields, Field{Meaning: Note, Value: strings.Join(words, " ")})
	}
	return fields
}
