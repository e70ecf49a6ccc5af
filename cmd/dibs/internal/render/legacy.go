package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Inspection is the report on a lock file. Verdict is nil where there is no lock.
type Inspection struct {
	protocol.Envelope
	Path    string         `json:"path"`
	Verdict *lease.Verdict `json:"verdict"`
	Reason  string         `json:"reason"`
	Rule    compat.Rule    `json:"rule"`
	Lane    *string        `json:"lane"`
	Since   *time.Time     `json:"since"`
	Note    *string        `json:"note"`
	PID     *lease.PID     `json:"pid"`
	Born    *time.Time     `json:"born"`
	Host    *string        `json:"host"`
	// Started is the start of the process that has the pid now, and Modified the file's last write.
	Started  *time.Time `json:"process_started"`
	Modified *time.Time `json:"modified"`
	Fields   []Field    `json:"fields"`
}

// Field is a value as it was written and, for a time, as it was read.
type Field struct {
	Meaning  compat.Meaning   `json:"meaning"`
	Key      *string          `json:"key"`
	Text     string           `json:"text"`
	Instant  *time.Time       `json:"instant"`
	Notation *compat.Notation `json:"notation"`
}

// instant leaves out a year that RFC 3339 cannot write.
func instant(t time.Time) *time.Time {
	if t = t.UTC(); t.Year() < 0 || t.Year() > 9999 {
		return nil
	}
	return protocol.OrNull(t)
}

// Inspect makes the report of a sighting.
func Inspect(path string, s compat.Sighting) Inspection {
	line := s.Line
	report := Inspection{
		Path: path, Reason: s.Reason, Rule: s.Rule, Lane: protocol.OrNull(line.Lane), Since: instant(line.Since.Time), Note: protocol.OrNull(line.Note),
		PID: protocol.OrNull(line.PID), Born: instant(line.Born.Time), Host: protocol.OrNull(line.Host),
		Started: instant(s.Started.Round(10 * time.Millisecond)), Modified: instant(s.Modified), Fields: []Field{},
	}
	if report.Stamp(); s.Present {
		report.Verdict = &s.Verdict
	}
	for _, f := range line.Fields {
		field := Field{Meaning: f.Meaning, Key: protocol.OrNull(f.Key), Text: f.Value}
		if f.Meaning == compat.Since || f.Meaning == compat.Born {
			read := compat.ParseInstant(f.Value)
			field.Instant, field.Notation = instant(read.Time), protocol.OrNull(read.Notation)
		}
		report.Fields = append(report.Fields, field)
	}
	return report
}

// Page explains the verdict: the rule, each field, and the process that was compared.
func (i Inspection) Page(style Style) string {
	const mostFields = 20
	verdict := "no lock"
	if i.Verdict != nil {
		verdict = i.Verdict.String()
	}
	page := Text(fmt.Sprintf("%s: %s: %s (rule %s)", i.Path, verdict, i.Reason, i.Rule)) + "\n"
	if i.Modified == nil {
		return page
	}
	t := newTable(noColumn, "FIELD", "KEY", "TEXT", "READ AS")
	for _, f := range i.Fields[:min(len(i.Fields), mostFields)] {
		read := ""
		if f.Instant != nil {
			read = fmt.Sprintf("%s (%s)", f.Instant.Format(time.RFC3339Nano), *f.Notation)
		} else if f.Meaning == compat.Since || f.Meaning == compat.Born {
			read = "not a time"
		}
		t.add(string(f.Meaning), *cmp.Or(f.Key, new("(by place)")), brief(f.Text), read)
	}
	if len(i.Fields) > 0 {
		page += "\n" + t.render(style)
	}
	if page += "\n"; i.Started != nil {
		page += fmt.Sprintf("pid %d started at %s\n", *i.PID, i.Started.Format(time.RFC3339Nano))
	}
	return page + fmt.Sprintf("the file was last written %s ago\n", lease.Span(time.Since(*i.Modified)))
}

// Locks lists the watched lock files.
func Locks(locks []protocol.Lock, style Style) string {
	t := newTable(3, "LOCK", "CARDS", "MODE", "LINE", "HOLD", "REASON")
	for _, l := range locks {
		verdict := ""
		if l.Verdict != nil {
			verdict = l.Verdict.String()
		}
		t.add(l.Path, strings.Join(l.Cards, ","), string(l.Mode), verdict, string(*cmp.Or(l.Hold, new(lease.HoldID))), l.Reason)
		if l.Notice != "" {
			t.note(l.Notice)
		}
		if l.Problem != "" {
			t.note("problem: " + l.Problem)
		}
	}
	return t.render(style)
}
