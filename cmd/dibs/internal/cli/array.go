package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// ParseRanges reads "1-200[:STEP][,...][%N]". maxRunning is N, or zero.
func ParseRanges(text string) (ranges []lease.Range, maxRunning int, err error) {
	list, limit, limited := strings.Cut(text, "%")
	if maxRunning, err = strconv.Atoi(strings.TrimSpace(limit)); limited && (err != nil || maxRunning < 1) {
		return nil, 0, Usage("--array takes a number of at least 1 after %%, and not %.100q", limit)
	}
	shape := regexp.MustCompile(`^(\d+)(?:-(\d+)(?::(\d+))?)?$`)
	for item := range strings.SplitSeq(list, ",") {
		parts := shape.FindStringSubmatch(strings.TrimSpace(item))
		if parts == nil {
			return nil, 0, Usage("--array takes numbers and ranges, such as 1-200, 0-90:10 or 1,3,5-7%%4, and not %.100q", item)
		}
		if padded := regexp.MustCompile(`\b0\d+`).FindString(item); padded != "" {
			return nil, 0, Usage("--array would drop the zeros in front of %.100s", padded).With("to keep them:  seq -w FIRST LAST | dibs submit --each - -- ... {entry}")
		}
		// A number that is too large becomes the largest, which is then refused.
		first, _ := strconv.Atoi(parts[1])
		last, _ := strconv.Atoi(cmp.Or(parts[2], parts[1]))
		step, _ := strconv.Atoi(cmp.Or(parts[3], "1"))
		ranges = append(ranges, lease.Range{First: first, Last: last, Step: step})
	}
	return ranges, maxRunning, nil
}

// ParseTasks returns the names that "ARRAY.0-3,6" stands for, or none for a name of another shape.
func ParseTasks(name string) (tasks []string, err error) {
	parts := regexp.MustCompile(`^(.+\.)(\d+[-,][-,:\d]+)$`).FindStringSubmatch(name)
	if parts == nil {
		return nil, nil
	}
	ranges, _, err := ParseRanges(parts[2])
	if err != nil || slices.ContainsFunc(ranges, func(r lease.Range) bool { return r.Last < r.First || r.Step < 1 || r.Last > math.MaxInt32 }) {
		return nil, Usage("%.100q is no job, and has no list of tasks such as 0-3,6 after its dot", name)
	}
	for _, r := range ranges {
		if len(tasks)+r.Size() > protocol.MostJobsNamed {
			return nil, Usage("%.100q names more than %d tasks, which is the limit", name, protocol.MostJobsNamed)
		}
		for i := range r.Size() {
			tasks = append(tasks, parts[1]+strconv.Itoa(r.First+i*r.Step))
		}
	}
	return tasks, nil
}

// ParseParam reads "NAME=VALUE,VALUE". A backslash before a comma makes that part of a value.
func ParseParam(text string) (lease.Param, error) {
	name, list, named := strings.Cut(text, "=")
	if !named {
		return lease.Param{}, Usage("--param takes NAME=VALUE,VALUE and not %.100q", text)
	}
	p := lease.Param{Name: strings.TrimSpace(name)}
	for value := range strings.SplitSeq(strings.ReplaceAll(list, `\,`, "\x00"), ",") {
		p.Values = append(p.Values, strings.TrimSpace(strings.ReplaceAll(value, "\x00", ",")))
	}
	return p, nil
}

// ReadText returns a file or, for "-", stdin, as UTF-8 with no byte-order mark, and with the line ends of Unix.
func ReadText(path string, limit int64) (text []byte, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, Usage("%w", err)
		}
		defer file.Close()
	}
	text, err = io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), limit+1))
	if err != nil {
		return nil, Usage("cannot read %s: %w", path, err)
	}
	if int64(len(text)) > limit {
		return nil, Usage("%s has more than %d bytes, which is the limit", path, limit)
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
}

// Entries returns the lines of a list as an array takes them: trimmed, and with no blank ones.
func Entries(text []byte) []byte {
	entries := make([]byte, 0, len(text)+1)
	for line := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		// Files that were joined may each have begun with a byte-order mark.
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) > 0 {
			entries = append(append(entries, line...), '\n')
		}
	}
	return entries
}

// CheckValues refuses an array whose command would hand a value to a shell as code.
// A shell's line that is nothing but the value is meant so.
func CheckValues(argv []string, array *protocol.Array) error {
	line := shellLine(argv)
	if array == nil || line == "" {
		return nil
	}
	check := func(name, values string) error {
		placeholder := "{" + name + "}"
		if special := strings.IndexAny(values, "$`;&|<>()[]{}\\\"'*?#~ \t\n"); special >= 0 && strings.Contains(line, placeholder) && line != placeholder {
			return Usage("%s is in a line for a shell, which would act on the %q that one of its values has", placeholder, values[special]).
				With(fmt.Sprintf(`pass it as an argument:  sh -c '... "$1" ...' sh %s`, placeholder))
		}
		return nil
	}
	err := check("entry", strings.ReplaceAll(string(array.Entries), "\n", ""))
	for _, p := range array.Params {
		err = cmp.Or(err, check(p.Name, strings.Join(p.Values, "")))
	}
	return err
}
