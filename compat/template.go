package compat

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/dibs-gpu/dibs/lease"
)

// defaultTemplate is the line that dibs writes unless a team has its own.
const defaultTemplate = `lane={lane} since={since}[ pid={pid} born={born}] host={host} note="{note}"`

// Facts are what a line can say of a hold. PID is zero for a hold that names no process.
type Facts struct {
	Lane, Note, User, Host string
	Hold                   lease.HoldID
	Since, Born            time.Time
	PID                    lease.PID
}

var placeholders = sync.OnceValue(func() (p struct{ one, optional *regexp.Regexp }) {
	p.one = regexp.MustCompile(`"?\{(\w+)(?::(\w+))?\}"?`)
	p.optional = regexp.MustCompile(`\[([^\[\]]*\{(?:pid|born)\b[^\[\]]*)\]`)
	return p
})

// Format fills in a template, or the default one if it is empty, and ends it with a line end.
// What stands in square brackets with {pid} or {born} is left out for a hold that names no process.
func Format(template string, facts Facts) (line string, err error) {
	template = strings.TrimSpace(cmp.Or(template, defaultTemplate))
	keep := "$1"
	if facts.PID == 0 {
		keep = ""
	}
	line = placeholders().one.ReplaceAllStringFunc(placeholders().optional.ReplaceAllString(template, keep), func(match string) string {
		name, notation, _ := strings.Cut(strings.Trim(match, `"{}`), ":")
		value, ok := facts.value(name, notation)
		if !ok {
			err = fmt.Errorf("the template has %s, but knows only {lane} {note} {user} {host} {hold} {pid} {since} {born}, and :unix, :unix_ms or :filetime after a time", match)
		}
		before, _, _ := strings.Cut(match, "{")
		_, after, _ := strings.Cut(match, "}")
		switch inJSON := strings.HasPrefix(template, `{"`) || strings.HasPrefix(template, `{ `); {
		case before != "" && after != "":
			return `"` + escape(value) + `"`
		case value == "" && inJSON && (name == "pid" || name == "born"):
			value = "null"
		case value == "" && name != "note":
			value = "unknown"
		case !isPlain(value, name) || inJSON && (!isNumber(value) || notation == "" && name != "pid"):
			value = `"` + escape(value) + `"`
		}
		return before + value + after
	})
	return line + "\n", err
}

// CheckTemplate refuses a template that Format cannot fill in, or that would put users' text where quotes cannot protect it.
func CheckTemplate(template string) error {
	for _, at := range placeholders().one.FindAllStringSubmatchIndex(template, -1) {
		name, before, match := template[at[2]:at[3]], template[:at[2]], template[at[0]:at[1]]
		quoted, alone := strings.Count(before, `"`)%2 == 1, strings.Count(match, `"`) == 2
		if (name == "lane" || name == "note") && (quoted != alone || strings.Count(before, "'")%2 == 1) {
			return fmt.Errorf("the template must have {%s} either bare or alone between double quotes", name)
		}
	}
	for _, pid := range []lease.PID{1, 0} {
		line, err := Format(template, Facts{Lane: "a b", Note: "pid 9", User: "a b", Host: "h", Hold: "0", PID: pid, Since: time.Now(), Born: time.Now()})
		if err != nil {
			return err
		}
		if flaw := Parse([]byte(line), nil).Flaw; flaw != "" {
			return fmt.Errorf("the template gives %q, which cannot be read back: %s", line, flaw)
		}
	}
	return nil
}

func (f Facts) value(name, notation string) (string, bool) {
	switch name {
	case "since":
		return formatTime(f.Since, notation)
	case "born":
		text, ok := formatTime(f.Born, notation)
		if f.PID == 0 {
			text = ""
		}
		return text, ok
	case "pid":
		return strings.TrimLeft(strconv.Itoa(int(f.PID)), "0"), notation == ""
	}
	text, ok := map[string]string{"lane": f.Lane, "note": f.Note, "user": f.User, "host": f.Host, "hold": string(f.Hold)}[name]
	return text, ok && notation == ""
}

func formatTime(t time.Time, notation string) (string, bool) {
	switch notation {
	case "":
		return t.UTC().Format(time.RFC3339), true
	case "unix":
		return strconv.FormatInt(t.Unix(), 10), true
	case "unix_ms":
		return strconv.FormatInt(t.UnixMilli(), 10), true
	case "filetime":
		return strconv.FormatInt(fileTime(t), 10), true
	default:
		return "", false
	}
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// isPlain reports whether a value can go without quotes.
func isPlain(value, name string) bool {
	odd := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-/@", r)
	}
	key, _ := meaningOf(value)
	return name == "since" || name == "born" || value != "" && key == "" && !strings.ContainsFunc(value, odd)
}

// escape uses JSON's escapes, and on more than JSON needs: the old scripts split
// on bars, search for "pid=", and may even run the line through a shell.
func escape(text string) string {
	var out strings.Builder
	for i, r := range text {
		afterPID := r == ':' && strings.HasSuffix(strings.ToLower(strings.TrimRight(text[max(0, i-16):i], " ")), "pid")
		if unicode.IsPrint(r) && !strings.ContainsRune("\"\\=|$`", r) && !afterPID {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
